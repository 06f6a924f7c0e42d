//! Keeping other users from the minion's key, and from the programs that it runs.
//!
//! On Unix the modes that files and folders are made with do that. On Windows each takes its parent's
//! rights, and under `ProgramData` those let every user read and add files.

use std::io;
use std::path::{Path, PathBuf};

use salt_rs_model::files;

/// Creates `dir` if it is missing, and [restricts](restrict) it.
pub(crate) fn create_dir(dir: &Path) -> io::Result<()> {
    files::create_dirs(dir)?;
    restrict(dir)
}

/// On Windows, leaves `path` and what is in it to administrators, SYSTEM and its owner. A list of
/// rights that already inherits nothing was chosen by someone, and stays.
pub(crate) fn restrict(path: &Path) -> io::Result<()> {
    set_acl(path).map_err(|source| {
        let path = path.into();
        io::Error::new(source.kind(), AclError { path, source })
    })
}

#[derive(Debug, thiserror::Error)]
#[error("cannot set the ACL of {}: {source}", path.display())]
struct AclError {
    path: PathBuf,
    source: io::Error,
}

#[cfg(not(windows))]
fn set_acl(_: &Path) -> io::Result<()> {
    Ok(())
}

#[cfg(windows)]
fn set_acl(path: &Path) -> io::Result<()> {
    use windows_permissions::constants::{SeObjectType::SE_FILE_OBJECT, SecurityInformation};
    use windows_permissions::wrappers::{
        ConvertSecurityDescriptorToStringSecurityDescriptor as to_sddl, GetNamedSecurityInfo,
        SetNamedSecurityInfo,
    };
    use windows_permissions::{LocalBox, SecurityDescriptor};

    let parts = SecurityInformation::Owner | SecurityInformation::Dacl;
    let current = GetNamedSecurityInfo(path, SE_FILE_OBJECT, parts)?;
    let rights = to_sddl(&current, SecurityInformation::Dacl)?;
    if rights.to_string_lossy().starts_with("D:P") {
        return Ok(());
    }
    let owner = current
        .owner()
        .ok_or_else(|| io::Error::other("it has no owner"))?;
    // In SDDL, `OICI` hands an entry down to files and folders, and `FA` is full access.
    let inheritance = if path.is_dir() { "OICI" } else { "" };
    let entries =
        ["BA", "SY", &owner.to_string()].map(|who| format!("(A;{inheritance};FA;;;{who})"));
    let wanted: LocalBox<SecurityDescriptor> = format!("D:P{}", entries.concat()).parse()?;
    SetNamedSecurityInfo(
        path,
        SE_FILE_OBJECT,
        SecurityInformation::Dacl | SecurityInformation::ProtectedDacl,
        None,
        None,
        wanted.dacl(),
        None,
    )
}
