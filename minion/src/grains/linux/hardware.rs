//! Processors, memory and firmware.

use salt_rs_model::{Map, Value};

use super::{exists, read, read_line};

const FIRMWARE: [(&str, &str); 8] = [
    ("biosreleasedate", "bios_date"),
    ("biosvendor", "bios_vendor"),
    ("biosversion", "bios_version"),
    ("boardname", "board_name"),
    ("manufacturer", "sys_vendor"),
    ("productname", "product_name"),
    ("serialnumber", "product_serial"),
    ("uuid", "product_uuid"),
];

pub(super) fn grains() -> Map {
    let mut grains = processors(&read("/proc/cpuinfo").unwrap_or_default());
    let memory = read("/proc/meminfo").unwrap_or_default();
    for (grain, name) in [("mem_total", "MemTotal"), ("swap_total", "SwapTotal")] {
        let kibibytes = fields(&memory)
            .find(|field| field.0 == name)
            .and_then(|(_, size)| size.split(' ').next()?.parse::<usize>().ok());
        grains.insert(grain, kibibytes.unwrap_or(0) / 1024);
    }
    grains.extend(FIRMWARE.into_iter().filter_map(|(grain, file)| {
        let value = firmware(file)?;
        Some((
            grain,
            if grain == "uuid" {
                value.to_lowercase()
            } else {
                value
            },
        ))
    }));
    grains.with("efi", exists("/sys/firmware/efi"))
}

pub(super) fn firmware(file: &str) -> Option<String> {
    read_line(format!("/sys/class/dmi/id/{file}"))
}

/// The lines of the form `name: value`.
pub(super) fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| {
        let mut parts = line.split(':').map(str::trim);
        parts.next().zip(parts.next())
    })
}

fn processors(info: &str) -> Map {
    let (mut count, mut model, mut flags) = (0, "Unknown", "");
    for (name, value) in fields(info) {
        match name {
            "processor" => count += 1,
            "# processors" => count = value.parse().unwrap_or(count),
            "vendor_id" | "model name" | "cpu" => model = value,
            "flags" | "Features" => flags = value,
            _ => {}
        }
    }
    (Map::default()
        .with("num_cpus", count)
        .with("cpu_model", model))
    .with("cpu_flags", Value::from_iter(flags.split_whitespace()))
}
