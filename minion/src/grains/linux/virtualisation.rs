//! `virtual` and `virtual_subtype`. Salt's words depend on which detector the host has, so the same
//! ones are asked, in the same order.

use std::fs;
use std::os::unix::fs::MetadataExt;

use salt_rs_model::Map;
use salt_rs_process::{probe, which};

use super::hardware::{fields, firmware};
use super::{exists, read};

/// What a detector says, and the grains for that. An empty one stays as it is.
type Marker = (&'static str, &'static str, &'static str);
/// `virtual` and `virtual_subtype`.
type Finding = (&'static str, &'static str);

const VIRT_WHAT: &[Marker] = &[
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

const SYSTEMD: &[Marker] = &[
    ("qemu", "qemu", ""),
    ("kvm", "kvm", ""),
    ("oracle", "oracle", ""),
    ("xen", "xen", ""),
    ("bochs", "bochs", ""),
    ("chroot", "chroot", ""),
    ("uml", "uml", ""),
    ("systemd-nspawn", "systemd-nspawn", ""),
    ("vmware", "VMware", ""),
    ("microsoft", "VirtualPC", ""),
    ("lxc", "container", "LXC"),
    ("podman", "container", "Podman"),
    ("docker", "container", "Docker"),
    ("amazon", "Nitro", "Amazon EC2"),
];

const DMIDECODE: &[Marker] = &[
    ("BHYVE", "bhyve", ""),
    ("Manufacturer: oVirt", "kvm", "ovirt"),
    ("Product Name: RHEV Hypervisor", "kvm", "rhev"),
    ("VirtualBox", "VirtualBox", ""),
    ("VMware", "VMware", ""),
    ("Product Name: Virtual Machine", "VirtualPC", ""),
    ("Parallels Software", "Parallels", ""),
    ("Manufacturer: Google", "kvm", ""),
    ("Product Name: AHV", "kvm", "Nutanix AHV"),
    ("Vendor: SeaBIOS", "kvm", ""),
    (": QEMU", "kvm", ""),
    (": Bochs", "kvm", ""),
];

const LSPCI: &[Marker] = &[
    ("vmware", "VMware", ""),
    ("virtualbox", "VirtualBox", ""),
    ("qemu", "kvm", ""),
    ("virtio", "kvm", ""),
];

/// Product names that outrank what the detecting programs say.
const PRODUCTS: &[Marker] = &[
    ("VirtualBox", "VirtualBox", ""),
    ("RHEV Hypervisor", "kvm", "rhev"),
    ("oVirt Node", "kvm", "ovirt"),
    ("Google", "gce", ""),
    ("BHYVE", "bhyve", ""),
];

const CONTROL_GROUPS: &[Marker] = &[
    (":/lxc/", "container", "LXC"),
    (":/kubepods/", "", "kubernetes"),
    (":/libpod_parent/", "", "libpod"),
    (":/system.slice/docker", "container", "Docker"),
    (":/docker/", "container", "Docker"),
    (":/docker-ce/", "container", "Docker"),
];

fn find(markers: &[Marker], text: &str) -> Option<Finding> {
    let marker = markers.iter().find(|marker| text.contains(marker.0))?;
    Some((marker.1, marker.2))
}

/// The first of `virt-what` and `dmidecode` that works decides, even if it finds nothing.
fn ask_detectors() -> Option<Finding> {
    if which("virt-what").is_some() {
        if let Some(lines) = probe(&["virt-what"]) {
            return lines.lines().find_map(|line| find(VIRT_WHAT, line));
        }
    } else if let Some(found) =
        probe(&["systemd-detect-virt"]).and_then(|word| find(SYSTEMD, &word))
    {
        return Some(found);
    } else if let Some(report) = probe(&["dmidecode"]) {
        return find(DMIDECODE, &report);
    }
    if !exists("/proc/bus/pci") {
        return None;
    }
    let devices = probe(&["lspci"])?;
    find(LSPCI, &devices.to_lowercase())
}

fn is_chroot() -> bool {
    let identity = |path| fs::metadata(path).map(|dir| (dir.dev(), dir.ino()));
    matches!((identity("/"), identity("/proc/1/root/.")), (Ok(own), Ok(of_init)) if own != of_init)
}

fn openvz() -> Option<&'static str> {
    let status = read("/proc/self/status").unwrap_or_default();
    match fields(&status).find(|field| field.0 == "envID") {
        Some((_, "0")) => Some("openvzhn"),
        Some(_) => Some("openvzve"),
        None if exists("/proc/vz/version") => Some("openvzhn"),
        None => exists("/proc/vz/veinfo").then_some("openvzve"),
    }
}

pub(super) fn grains() -> Map {
    let text = |path| read(path).unwrap_or_default();
    let product = firmware("product_name").unwrap_or_default();
    let findings = [
        ask_detectors(),
        is_chroot().then_some(("", "chroot")),
        openvz().map(|kind| (kind, "")),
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
    let last = |part: fn(Finding) -> &'static str| {
        findings
            .into_iter()
            .flatten()
            .map(part)
            .rfind(|word| !word.is_empty())
    };
    let mut kind = last(|finding| finding.0);
    let mut subtype = last(|finding| finding.1).map(String::from);
    if matches!(kind, Some("qemu" | "kvm" | "xen"))
        && let Some(report) = probe(&["dmidecode", "-t", "system"])
    {
        let field = |name| {
            fields(&report)
                .find(|field| field.0 == name)
                .map_or("", |field| field.1)
        };
        if field("Manufacturer") == "Amazon EC2" {
            kind = kind.filter(|kind| *kind == "xen").or(Some("Nitro"));
            subtype = Some(format!("Amazon EC2 ({})", field("Product Name")));
        } else if field("Version").contains(".amazon") {
            subtype = Some("Amazon EC2".into());
        } else if field("Manufacturer") == "Nutanix" && field("Product Name") == "AHV" {
            subtype = Some("Nutanix AHV".into());
        }
    }
    let mut grains = Map::default().with(
        "virtual",
        kind.unwrap_or(if subtype.is_some() {
            "virtual"
        } else {
            "physical"
        }),
    );
    if let Some(subtype) = subtype {
        grains.insert("virtual_subtype", subtype);
    }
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
