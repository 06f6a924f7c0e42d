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
    grains.extend(device_tree(&|name| {
        read(format!("/proc/device-tree/{name}"))
    }));
    for (grain, file) in FIRMWARE {
        let Some(mut value) = firmware(file) else {
            continue;
        };
        if grain == "uuid" {
            value = value.to_lowercase();
        }
        grains.insert(grain, value);
    }
    let has_efi = exists("/sys/firmware/efi/efivars") || exists("/sys/firmware/efi/vars");
    grains
        .with("efi", has_efi)
        .with("efi-secure-boot", is_secure_boot())
}

fn is_secure_boot() -> bool {
    const NAME: &str = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
    let value = read(format!("/sys/firmware/efi/efivars/{NAME}"))
        .or_else(|| read(format!("/sys/firmware/efi/vars/{NAME}/data")));
    value.is_some_and(|value| value.ends_with('\x01'))
}

/// What a board without a BIOS, such as a Raspberry Pi, says of itself.
fn device_tree(read: &dyn Fn(&str) -> Option<String>) -> Map {
    let text =
        |name| Some(read(name)?.trim_end_matches('\0').to_owned()).filter(|text| !text.is_empty());
    let mut grains = Map::default();
    if let Some(model) = text("model") {
        match model.split_once(',') {
            Some((maker, product)) => {
                grains.extend([("manufacturer", maker), ("productname", product)])
            }
            None => grains.extend([("productname", model)]),
        }
    }
    if let Some(serial) = text("serial-number").or_else(|| text("system-id")) {
        grains.insert("serialnumber", serial);
    }
    grains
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
    let mut count = 0;
    let mut model = "Unknown";
    let mut flags = "";
    for (name, value) in fields(info) {
        match name {
            "processor" => count += 1,
            "# processors" => count = value.parse().unwrap_or(count),
            "vendor_id" | "model name" | "cpu" => model = value,
            "Processor" => {
                model = value.split('-').next().unwrap_or_default();
                count = 1;
            }
            "flags" | "Features" => flags = value,
            _ => {}
        }
    }
    Map::default()
        .with("num_cpus", count)
        .with("cpu_model", model)
        .with("cpu_flags", Value::from_iter(flags.split_whitespace()))
}

#[cfg(test)]
mod tests {
    use salt_rs_model::yaml;

    use super::*;

    #[test]
    fn a_board_without_a_bios_is_named() {
        let board = |model: &str| {
            Value::from(device_tree(&|name| match name {
                "model" => Some(format!("{model}\0")),
                "serial-number" => Some("abc\0".into()),
                _ => None,
            }))
        };
        let expected = |text| yaml::load(text).unwrap();
        assert_eq!(
            board("Raspberry Pi 4"),
            expected("{productname: Raspberry Pi 4, serialnumber: abc}")
        );
        assert_eq!(
            board("IBM,9009-42A"),
            expected("{manufacturer: IBM, productname: 9009-42A, serialnumber: abc}")
        );
        assert_eq!(
            Value::from(processors("Processor : ARMv6-compatible\nFeatures : swp")),
            expected("{num_cpus: 1, cpu_model: ARMv6, cpu_flags: [swp]}")
        );
    }
}
