//! Where Salt keeps its files on this kind of system, and what the machine is called.

use std::path::PathBuf;

/// The config folder, from the root.
pub const CONFIG_FOLDER: &str = if cfg!(windows) { "conf" } else { "etc/salt" };

/// The default of `root_dir`.
#[cfg(not(windows))]
pub fn root_dir() -> PathBuf {
    "/".into()
}

/// The default of `root_dir`: where Salt's installer put it, or else would put it.
#[cfg(windows)]
pub fn root_dir() -> PathBuf {
    let variable = |name: &str| std::env::var(name).ok();
    let recorded = windows_registry::LOCAL_MACHINE
        .open(r"SOFTWARE\Salt Project\salt")
        .and_then(|key| key.get_string("root_dir"));
    if let Some(path) = recorded.ok().filter(|path| !path.is_empty()) {
        // Every second part is the name of a variable, as in `%ProgramData%\Salt`.
        let expand = |(position, part): (usize, &str)| {
            variable(part)
                .filter(|_| position % 2 == 1)
                .unwrap_or_else(|| part.into())
        };
        return String::from_iter(path.split('%').enumerate().map(expand)).into();
    }
    let drive = variable("SystemDrive").unwrap_or_else(|| "C:".into());
    let old = PathBuf::from(format!(r"{drive}\salt"));
    if old.join(CONFIG_FOLDER).is_dir() {
        return old;
    }
    let data = variable("ProgramData").unwrap_or_else(|| format!(r"{drive}\ProgramData"));
    PathBuf::from(data).join(r"Salt Project\Salt")
}

/// The kernel's name for this machine. No name server is asked.
#[cfg(unix)]
pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
