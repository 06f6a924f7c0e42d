//! The `os*` grains. Targets depend on Salt's exact words, so its oddities are kept: Leap's `os` is
//! `SUSE`, and Amazon's `oscodename` is its whole name.

use std::collections::HashMap;

use salt_rs_model::{Map, Value};

use crate::grains::version_info;

/// Salt's names for distributions, by the first ten letters of their own less "Linux" and spaces.
const NAMES: &str = "alibabaclo=Alinux almalinux=AlmaLinux almalinuxk=AlmaLinux alt=ALT amazonami=Amazon \
    antergos=Antergos arch=Arch archarm=Arch_ARM chapeau=Chapeau cloudlinux=CloudLinux cloudserve=CloudLinux \
    debian=Debian enterprise=OEL fedoraremi=Fedora gentoobase=Gentoo korora=Korora linuxmint=Mint manjaro=Manjaro \
    manjarolin=Manjaro mendel=Mendel neon=KDE_neon nilrt=NILinuxRT oracleserv=OEL photon=VMware_Photon_OS \
    pidora=Fedora poky=Poky pop=Pop pop!_os=Pop raspbian=Raspbian redhatente=RedHat rocky=Rocky \
    scientific=ScientificLinux sles=SUSE slesexpand=RES univention=Univention virtuozzo=Virtuozzo void=Void \
    astra(orel=AstraLinuxCE astra(smol=AstraLinuxSE";

/// Each `os_family` and its members. Any other distribution is a family of its own, whatever its
/// `ID_LIKE` says.
const FAMILIES: [(&str, &str); 7] = [
    ("Arch", "Antergos,Arch ARM,EndeavourOS,Manjaro,Manjaro ARM"),
    (
        "Debian",
        "antiX,AstraLinuxCE,AstraLinuxSE,Cumulus,Deepin,Devuan,elementary,elementary OS,GCEL,IDMS,Kali,KDE neon,Linaro,\
         Mendel,Mint,neon,OSMC,Parrot OS,Pop,Raspbian,Trisquel,TurnKey,Ubuntu,Univention",
    ),
    ("Gentoo", "Funtoo"),
    ("Mandriva", "Mandrake"),
    (
        "RedHat",
        "Alinux,AlmaLinux,AlmaLinux Kitten,ALT,AlterOS,Amazon,CentOS,CentOS Stream,Chapeau,CloudLinux,FedBerry,Fedora,GoOSe,\
         Korora,OEL,openEuler,OVS,RED OS,RES,Rocky,Sangoma,Scientific,ScientificLinux,Virtuozzo,VMware Photon OS,XCP,XCP-ng,XenServer",
    ),
    ("Slackware", "Slamd64"),
    (
        "Suse",
        "alfaLinux,alfaLinux Rise,openSUSE,openSUSE Leap,openSUSE Tumbleweed,SLED,SLES,SLES_SAP,SUSE,SUSE Enterprise Server",
    ),
];

/// Where the release is, when `os-release` has only part of it or none.
const RELEASE_FILES: [&str; 3] = [
    "/etc/centos-release",
    "/etc/redhat-release",
    "/etc/gentoo-release",
];

/// The assignments of an `os-release` or `lsb-release` file.
struct Variables(HashMap<String, String>);

impl Variables {
    fn parse(text: &str) -> Self {
        let assignment = |line: &str| {
            let (name, value) = line.trim().split_once('=')?;
            Some((
                name.into(),
                shlex::split(value).map_or_else(|| value.into(), |words| words.join(" ")),
            ))
        };
        Self(text.lines().filter_map(assignment).collect())
    }

    /// An `os-release` file, with the defaults of its standard.
    fn of_os_release(text: &str) -> Self {
        Self::parse(&format!("NAME=Linux\nPRETTY_NAME=Linux\n{text}"))
    }

    /// Salt ends each value of `lsb-release` at its first bracket, or any other such sign.
    fn of_lsb_release(text: &str) -> Self {
        let mut variables = Self::parse(text);
        for value in variables.0.values_mut() {
            let is_sign = |c: char| !c.is_alphanumeric() && !" .-_".contains(c);
            *value = value
                .split(is_sign)
                .next()
                .unwrap_or_default()
                .trim_end()
                .into();
        }
        variables
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

pub(super) fn grains(read: &dyn Fn(&str) -> Option<String>) -> Map {
    let os_release = read("/etc/os-release").or_else(|| read("/usr/lib/os-release"));
    let own = os_release.map_or_else(
        || Variables::parse(""),
        |text| Variables::of_os_release(&text),
    );
    let lsb = Variables::of_lsb_release(&read("/etc/lsb-release").unwrap_or_default());
    // Such as "CentOS release 6.10 (Final)".
    let banner = RELEASE_FILES.into_iter().find_map(read).unwrap_or_default();
    let banner_release = banner
        .split_whitespace()
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let has_banner_alone = own.get("NAME").or(lsb.get("DISTRIB_ID")).is_none();

    let mut full_name = own
        .get("NAME")
        .or(lsb.get("DISTRIB_ID"))
        .or(banner.split_once(" release ").map(|(name, _)| name))
        .unwrap_or("Linux")
        .trim();
    let mut os = os_name(full_name);
    let [lsb_id, mut lsb_release, mut lsb_codename] = match lsb.get("DISTRIB_ID") {
        Some(_) => ["DISTRIB_ID", "DISTRIB_RELEASE", "DISTRIB_CODENAME"]
            .map(|name| lsb.get(name).filter(|value| !value.is_empty())),
        None if has_banner_alone && os == "CentOS" => {
            [Some("CentOS"), banner_release, in_brackets(&banner)]
        }
        None => [
            own.get("NAME").map(str::trim),
            own.get("VERSION_ID"),
            own.get("VERSION_CODENAME").or(own.get("PRETTY_NAME")),
        ],
    };
    if let Some((vendor @ ("suse" | "opensuse"), version)) = own
        .get("CPE_NAME")
        .and_then(vendor_and_version)
        .filter(|_| lsb.get("DISTRIB_ID").is_none())
    {
        os = "SUSE".into();
        full_name = if full_name == "openSUSE Leap" {
            "Leap"
        } else {
            full_name
        };
        lsb_release = Some(version)
            .filter(|version| vendor == "opensuse" && *version != "*")
            .or(lsb_release);
    }
    let first_word = |text: &str| Some(text.split_whitespace().next()?.to_lowercase());
    let astra_codename = lsb_codename.and_then(in_brackets).and_then(first_word);
    match &*os {
        "Rocky" | "AlmaLinux" => lsb_codename = lsb_codename.and_then(in_brackets).or(lsb_codename),
        "AstraLinuxSE" => lsb_codename = astra_codename.as_deref().or(lsb_codename),
        "Mendel" => {
            lsb_release = own
                .get("PRETTY_NAME")
                .and_then(|name| name.split(' ').nth(2))
        }
        _ => {}
    }
    if lsb_codename
        .is_some_and(|name| name.contains("CentOS Linux 7") || name.contains("CentOS Linux 8"))
    {
        lsb_release = None;
    }
    let debian_version = read("/etc/debian_version").unwrap_or_default();
    let release = own
        .get("SUSE_SUPPORT_PRODUCT_VERSION")
        .or(lsb_release)
        .or(banner_release)
        .or(own.get("VERSION_ID"))
        .unwrap_or(debian_version.trim());
    let product = own
        .get("SUSE_SUPPORT_PRODUCT")
        .map(|product| format!("{product} {release}"));
    let codename = product
        .as_deref()
        .map(|product| own.get("SUSE_PRETTY_NAME").unwrap_or(product))
        .or(lsb_codename.filter(|name| !name.is_empty() && !name.contains("Red Hat")))
        .or(own.get("VERSION_CODENAME"))
        .or_else(|| own.get("VERSION").and_then(in_brackets))
        .or(in_brackets(&banner).filter(|_| has_banner_alone))
        .unwrap_or_default();
    if own.get("SUSE_SUPPORT_PRODUCT") == Some("SUSE Linux Micro") {
        full_name = "SL-Micro";
    }

    let family = FAMILIES
        .iter()
        .find(|(_, members)| members.split(',').any(|member| member == os));
    let mut grains = Map::default()
        .with("os", &*os)
        .with("os_family", family.map_or(&*os, |(family, _)| family))
        .with("osfullname", full_name)
        .with("osrelease", release)
        .with("oscodename", codename);
    let lsb_grains = [
        ("id", lsb_id),
        ("release", lsb_release),
        ("codename", lsb_codename),
        ("description", lsb.get("DISTRIB_DESCRIPTION")),
    ];
    for (name, value) in lsb_grains {
        if let Some(value) = value {
            grains.insert(format!("lsb_distrib_{name}"), value);
        }
    }
    grains.extend(release_grains(&os, full_name, release));
    grains
}

fn release_grains(os: &str, full_name: &str, release: &str) -> Map {
    let info = version_info(release);
    let Some(major) = info.members().first().filter(|_| !release.is_empty()) else {
        return Map::default();
    };
    let name = if matches!(os, "Debian" | "Raspbian" | "AlmaLinux") {
        os
    } else {
        full_name
    };
    let number = if matches!(os, "Ubuntu" | "Pop" | "NixOS") {
        release.into()
    } else {
        major.scalar_text().unwrap_or_default()
    };
    let mut grains = Map::default().with("osfinger", format!("{name}-{number}"));
    if matches!(major, Value::Int(_)) {
        grains.insert("osmajorrelease", major);
    }
    grains.with("osrelease_info", info)
}

fn os_name(full_name: &str) -> String {
    let mut name = full_name.to_owned();
    // "Linux" goes with the character before it, so "AlmaLinux" and "Linux Mint" keep theirs.
    for word in [" gnu/linux", " linux", "/linux", "-linux"] {
        while let Some(start) = name.to_ascii_lowercase().find(word) {
            name.replace_range(start..start + word.len(), "");
        }
    }
    let key = String::from_iter(name.to_lowercase().chars().filter(|c| *c != ' ').take(10));
    let known = NAMES
        .split_whitespace()
        .find_map(|entry| entry.strip_prefix(&key)?.strip_prefix('='));
    known.map_or_else(|| name.trim().into(), |known| known.replace('_', " "))
}

fn vendor_and_version(cpe: &str) -> Option<(&str, &str)> {
    match Vec::from_iter(cpe.split(':'))[..] {
        ["cpe", "2.3", _, vendor, _, version, ..] | ["cpe", _, vendor, _, version, ..] => {
            Some((vendor, version))
        }
        _ => None,
    }
}

fn in_brackets(text: &str) -> Option<&str> {
    Some(text.split_once('(')?.1.split_once(')')?.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `tests/python/distributions.py` fills in Python Salt's answers.
    const REFERENCE: &str = include_str!("../../../tests/distributions.json");

    #[test]
    fn each_distribution_gets_salts_words_however_its_files_were_saved() {
        let reference: Value = serde_json::from_str(REFERENCE).unwrap();
        assert!(reference.members().len() >= 20);
        for case in reference
            .members()
            .iter()
            .map(|case| case.as_map().unwrap())
        {
            for line_end in ["\n", "\r\n\r\n# a comment\r\n"] {
                let files = case.at("files").unwrap().as_map().unwrap();
                let found = grains(&|path| {
                    let text = files.at(path)?.as_str()?;
                    Some(if text.contains('=') {
                        text.replace('\n', line_end)
                    } else {
                        text.into()
                    })
                });
                assert_eq!(Some(&found.into()), case.at("grains"));
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_file_gives_an_os(text in "((NAME|VERSION_ID|CPE_NAME|PRETTY_NAME|VERSION)=[\"'(): /.İé0-9]{0,9}( Linux|cpe:)?\n){0,5}") {
            prop_assert!(grains(&|_| Some(text.clone())).at("os_family").is_some());
        }
    }
}
