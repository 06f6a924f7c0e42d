//! What a Windows host shows about itself. It all comes from the registry and plain calls, because
//! WMI can hang.

use salt_rs_model::{Map, Value};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use windows_registry::LOCAL_MACHINE;

use super::network::Interface;
use super::version_info;

const VERSION: &str = r"SOFTWARE\Microsoft\Windows NT\CurrentVersion";
const BIOS: &str = r"HARDWARE\DESCRIPTION\System\BIOS";
const PROCESSOR: &str = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0";

/// A word in the maker's or the product's name, and the grains `virtual` and `virtual_subtype` for it.
const HYPERVISORS: [(&str, &str, Option<&str>); 14] = [
    ("QEMU", "kvm", None),
    ("HVM domU", "Xen", Some("HVM domU")),
    ("Xen", "Xen", None),
    ("Amazon", "EC2", None),
    ("Bochs", "kvm", None),
    ("oVirt", "kvm", Some("oVirt")),
    ("RHEV Hypervisor", "kvm", Some("rhev")),
    ("VirtualBox", "VirtualBox", None),
    ("VMware", "VMware", None),
    ("Microsoft Corporation Virtual Machine", "HyperV", None),
    ("OpenStack", "OpenStack", None),
    ("Parallels", "Parallels", None),
    ("Nutanix AHV", "kvm", Some("Nutanix AHV")),
    ("CloudStack KVM Hypervisor", "kvm", Some("cloudstack")),
];

fn text(key: &str, name: &str) -> Option<String> {
    Some(
        LOCAL_MACHINE
            .open(key)
            .ok()?
            .get_string(name)
            .ok()?
            .trim()
            .into(),
    )
}

pub(super) fn grains() -> Map {
    let variable = |name| std::env::var(name).ok();
    let memory = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let maker = text(BIOS, "SystemManufacturer");
    let product = text(BIOS, "SystemProductName");
    let machine = [&maker, &product]
        .map(|name| name.clone().unwrap_or_default())
        .join(" ");
    let hypervisor = HYPERVISORS
        .into_iter()
        .find(|(word, ..)| machine.contains(word));
    let mut grains =
        Map::from_iter(["kernel", "os", "os_family", "init"].map(|name| (name, "Windows")))
            .with("nodename", super::names::short_name())
            .with(
                "cpuarch",
                variable("PROCESSOR_ARCHITEW6432").or_else(|| variable("PROCESSOR_ARCHITECTURE")),
            )
            .with("cpu_model", text(PROCESSOR, "ProcessorNameString"))
            .with(
                "num_cpus",
                variable("NUMBER_OF_PROCESSORS")
                    .and_then(|count| count.parse::<usize>().ok())
                    .unwrap_or(1),
            )
            .with(
                "mem_total",
                memory.map_or(0, |system| (system.total_memory() >> 20) as usize),
            )
            .with(
                "virtual",
                hypervisor.map_or("physical", |(_, name, _)| name),
            )
            .with("manufacturer", maker)
            .with("productname", product)
            .with("biosversion", text(BIOS, "BIOSVersion"))
            .with("username", variable("USERNAME"))
            .with("ps", "tasklist.exe");
    if let Some((.., Some(subtype))) = hypervisor {
        grains.insert("virtual_subtype", subtype);
    }
    grains.extend(release());
    grains
}

fn release() -> Map {
    let number = |name| LOCAL_MACHINE.open(VERSION).ok()?.get_u32(name).ok();
    let build = text(VERSION, "CurrentBuildNumber").unwrap_or_default();
    let series = number("CurrentMajorVersionNumber")
        .zip(number("CurrentMinorVersionNumber"))
        .map(|(major, minor)| format!("{major}.{minor}"))
        .or_else(|| text(VERSION, "CurrentVersion"));
    let version = series.map(|series| format!("{series}.{build}"));
    let mut name = text(VERSION, "ProductName").unwrap_or_else(|| "Windows".into());
    // Windows 11 still calls itself 10 here.
    if build.parse::<u32>().is_ok_and(|build| build >= 22_000) {
        name = name.replace("Windows 10", "Windows 11");
    }
    let words = || name.split(' ');
    let year = words()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or("Unknown");
    let (release, info) = match (name.contains("Server"), words().any(|word| word == "R2")) {
        (true, true) => (
            format!("{year}ServerR2"),
            version_info(&format!("{year}.2")),
        ),
        (true, false) => (format!("{year}Server"), version_info(year)),
        (false, _) => (year.into(), version_info(year)),
    };
    let mut grains = Map::from_iter(
        ["kernelrelease", "kernelversion", "osversion"]
            .map(|name| (name, Value::from(version.clone()))),
    );
    grains.insert(
        "osfullname",
        format!("Microsoft {}", name.trim_start_matches("Microsoft ")),
    );
    grains
        .with("osmanufacturer", "Microsoft Corporation")
        .with("osfinger", format!("Windows-{release}"))
        .with("osrelease", release)
        .with("osrelease_info", info)
}

pub(super) fn interfaces() -> Vec<Interface> {
    let interface = |one: if_addrs::Interface| Interface {
        hardware_address: one.mac_addr().map(|address| {
            address
                .octets()
                .map(|octet| format!("{octet:02X}"))
                .join(":")
        }),
        name: one.name,
    };
    if_addrs::get_if_addrs()
        .unwrap_or_default()
        .into_iter()
        .map(interface)
        .collect()
}
