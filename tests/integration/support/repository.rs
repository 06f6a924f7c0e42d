//! Git repositories in a scratch folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::Run;

pub(crate) struct Repositories(TempDir);

impl Repositories {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `text` with `URL/` replaced by the start of each repository's URL.
    pub(crate) fn fill_in(&self, text: &str) -> String {
        text.replace("URL/", &format!("file://{}", self.path("").display()))
    }

    pub(crate) fn git(&self, name: &str, line: &str) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .args(line.split(' '))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(self.path(name));
        Run::of(&mut git).exits(0).stdout.trim().into()
    }

    /// Commits `files` to a branch, which starts from the last one used. A text that starts with `-> `
    /// is a link, and one with `#!/` is executable.
    pub(crate) fn commit(&self, name: &str, branch: &str, files: &[(&str, &str)]) {
        if fs::create_dir(self.path(name)).is_ok() {
            self.git(name, "init -q");
        }
        let is_new = self
            .git(name, &format!("branch --list {branch}"))
            .is_empty();
        self.git(
            name,
            &format!("switch -q {}{branch}", if is_new { "-c " } else { "" }),
        );
        for (file, text) in files {
            let path = self.path(name).join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match text.strip_prefix("-> ") {
                Some(target) => std::os::unix::fs::symlink(target, &path).unwrap(),
                None => fs::write(&path, text).unwrap(),
            }
            if text.starts_with("#!/") {
                fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
                    .unwrap();
            }
        }
        self.git(name, "add -A");
        self.git(name, "commit -q -m change");
    }
}
