//! `virtual` and `virtual_subtype`. Salt's words depend on which detector the host has, so the same
//! ones are asked, in the same order.

use salt_rs_model::Map;

use super::hardware::{fields, firmware};
use super::{exists, read};
use salt_rs_process::probe;

/// What a detector says, and the grains for that. An empty one stays as it is.
type Sign = (&'static str, &'static str, &'static str);

const VIRT_WHAT: &[Sign] = &[
    ("kvm", "kvm", ""),
    ("qemu", "qemu", ""),
    ("uml", "uml", ""),
    ("xen", "xen", ""),
    ("lxc", "container", "LXC"),
    ("docker", "container", "Docker"),
    ("vmware", "VMware", ""),
    ("parallels", "Parallels", ""),
    ("nutanix", "kvm", "Nutanix AHV"),
    ("hyperv", "HyperV", ""),
    ("lpar_shared", "LPAR", "shared"),
    ("lpar_dedicated", "LPAR", "dedicated"),
];

const SYSTEMD: &[Sign] = &[
    ("qemu", "qemu", ""),
    ("kvm", "kvm", ""),
    ("oracle", "oracle", ""),
    ("xen", "xen", ""),
    ("bochs", "bochs", ""),
    ("uml", "uml", ""),
    ("systemd-nspawn", "systemd-nspawn", ""),
    ("vmware", "VMware", ""),
    ("microsoft", "VirtualPC", ""),
    ("lxc", "container", "LXC"),
    ("podman", "container", "Podman"),
    ("docker", "container", "Docker"),
    ("amazon", "Nitro", "Amazon EC2"),
];

/// Where Salt would ask `dmidecode`, the same strings are read from sysfs.
const VENDORS: &[Sign] = &[
    ("QEMU", "kvm", ""),
    ("Bochs", "kvm", ""),
    ("VMware", "VMware", ""),
    ("Microsoft Corporation Virtual Machine", "VirtualPC", ""),
    ("Parallels", "Parallels", ""),
    ("Nutanix AHV", "kvm", "Nutanix AHV"),
    ("SeaBIOS", "kvm", ""),
];

/// These outrank the detectors.
const PRODUCTS: &[Sign] = &[
    ("VirtualBox", "VirtualBox", ""),
    ("RHEV Hypervisor", "kvm", "rhev"),
    ("oVirt Node", "kvm", "ovirt"),
    ("Google", "gce", ""),
    ("BHYVE", "bhyve", ""),
];

const CONTROL_GROUPS: &[Sign] = &[
    (":/lxc/", "container", "LXC"),
    (":/kubepods/", "", "kubernetes"),
    (":/libpod_parent/", "", "libpod"),
    (":/system.slice/docker", "container", "Docker"),
    (":/docker/", "container", "Docker"),
    (":/docker-ce/", "container", "Docker"),
];

fn find(signs: &[Sign], text: &str) -> Option<(&'static str, &'static str)> {
    text.lines().find_map(|line| {
        signs
            .iter()
            .find(|sign| line.contains(sign.0))
            .map(|sign| (sign.1, sign.2))
    })
}

pub(super) fn grains() -> Map {
    let text = |path| read(path).unwrap_or_default();
    let [vendor, product, bios] = ["sys_vendor", "product_name", "bios_vendor"]
        .map(|file| firmware(file).unwrap_or_default());
    let detected = match probe(&["virt-what"]) {
        Some(lines) => find(VIRT_WHAT, &lines),
        None => (probe(&["systemd-detect-virt"]).and_then(|word| find(SYSTEMD, &word)))
            .or_else(|| find(VENDORS, &format!("{vendor} {product}\n{bios}"))),
    };
    let container_id = fields(&text("/proc/self/status"))
        .find(|field| field.0 == "envID")
        .map(|(_, id)| id != "0");
    let findings = [
        detected,
        container_id.map(|is_guest| (if is_guest { "openvzve" } else { "openvzhn" }, "")),
        xen_domain(&product).map(|domain| ("xen", domain)),
        text("/proc/cpuinfo")
            .contains("QEMU Virtual CPU")
            .then_some(("kvm", "")),
        find(PRODUCTS, &product),
        find(CONTROL_GROUPS, &text("/proc/1/cgroup")),
        text("/proc/1/environ")
            .contains("container=lxc")
            .then_some(("container", "LXC")),
    ];
    let last = |part: fn((&'static str, &'static str)) -> &'static str| {
        findings
            .into_iter()
            .flatten()
            .map(part)
            .rfind(|word| !word.is_empty())
    };
    let (mut kind, mut subtype) = (
        last(|finding| finding.0),
        last(|finding| finding.1).map(String::from),
    );
    if vendor == "Amazon EC2" && matches!(kind, Some("qemu" | "kvm" | "xen")) {
        kind = kind.filter(|kind| *kind == "xen").or(Some("Nitro"));
        subtype = Some(format!("Amazon EC2 ({product})"));
    }
    let mut grains = Map::default().with(
        "virtual",
        kind.unwrap_or(if subtype.is_some() {
            "virtual"
        } else {
            "physical"
        }),
    );
    grains.extend(subtype.map(|subtype| ("virtual_subtype", subtype)));
    grains
}

fn xen_domain(product: &str) -> Option<&'static str> {
    if !["/proc/sys/xen", "/sys/bus/xen", "/proc/xen"]
        .into_iter()
        .any(exists)
    {
        return None;
    }
    match read("/proc/xen/capabilities") {
        _ if exists("/proc/xen/xsd_kva") => Some("Xen Dom0"),
        _ if product == "HVM domU" => Some("Xen HVM DomU"),
        Some(rights) if rights.contains("control_d") => Some("Xen Dom0"),
        Some(_) => Some("Xen PV DomU"),
        None => exists("/sys/bus/xen/drivers/xenconsole").then_some("Xen PV DomU"),
    }
}
