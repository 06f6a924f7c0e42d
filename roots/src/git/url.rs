//! A remote's URL, with any credentials taken out of it.

use percent_encoding::percent_decode_str;

/// A URL that is safe to show, and to put on a command line.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Url(String);

/// A user name and a password for HTTP. The name alone may be a token.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Login {
    pub(super) user: String,
    pub(super) password: Option<String>,
}

impl Url {
    /// Splits `text`. The user of an SSH URL stays, since it is no secret and `ssh` needs it.
    pub(super) fn parse(text: &str) -> (Self, Option<Login>) {
        let Some((scheme, rest)) = text.split_once("://") else {
            return (Self(text.into()), None);
        };
        let authority = rest.split('/').next().unwrap_or_default();
        let Some(at) = authority.rfind('@') else {
            return (Self(text.into()), None);
        };
        let (user, password) = match rest[..at].split_once(':') {
            Some((user, password)) => (user, Some(password)),
            None => (&rest[..at], None),
        };
        let bare = Self(format!("{scheme}://{}", &rest[at + 1..]));
        if bare.http_origin().is_none() {
            return (Self(format!("{scheme}://{user}{}", &rest[at..])), None);
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = Login {
            user: decoded(user),
            password: password.map(decoded),
        };
        (bare, Some(login))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// The scheme and the host, if the scheme is `http` or `https`.
    pub(super) fn http_origin(&self) -> Option<&str> {
        let (scheme, rest) = self.0.split_once("://")?;
        let host = rest.split('/').next().unwrap_or_default();
        let is_http = matches!(&*scheme.to_lowercase(), "http" | "https");
        is_http.then(|| &self.0[..scheme.len() + "://".len() + host.len()])
    }

    pub(super) fn is_plain_http(&self) -> bool {
        self.0.to_lowercase().starts_with("http://")
    }

    /// Whether a password with a `/` in it has been taken for a host and a port.
    pub(super) fn has_stray_login(&self) -> bool {
        let Some(origin) = self.http_origin() else {
            return false;
        };
        let after_scheme = origin.split_once("://").map_or("", |(_, host)| host);
        after_scheme.contains(':') && self.0[origin.len()..].contains('@')
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_a_login_is_taken_out() {
        for (given, shown, user) in [
            (
                "https://example.com/a@b.git",
                "https://example.com/a@b.git",
                None,
            ),
            (
                "https://TOKEN@example.com/a",
                "https://example.com/a",
                Some("TOKEN"),
            ),
            ("HTTP://me:p@ss@[::1]:80/a", "HTTP://[::1]:80/a", Some("me")),
            (
                "ssh://git:secret@example.com/a",
                "ssh://git@example.com/a",
                None,
            ),
            ("git@example.com:a/b.git", "git@example.com:a/b.git", None),
            ("/srv/git/a.git", "/srv/git/a.git", None),
        ] {
            let (url, login) = Url::parse(given);
            assert_eq!(url.as_str(), shown);
            assert_eq!(login.map(|login| login.user).as_deref(), user, "{given}");
            assert!(!url.has_stray_login(), "{given}");
        }
        assert!(
            Url::parse("https://me:p/ss@example.com/a")
                .0
                .has_stray_login()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_encoded_login_comes_back_and_leaves_the_url(user in "\\PC+", password in "\\PC*") {
            let encoded = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
            let given = format!("https://{}:{}@host/a", encoded(&user), encoded(&password));
            let (url, login) = Url::parse(&given);
            prop_assert_eq!(url.as_str(), "https://host/a");
            let password = Some(password);
            let expected = Login { user, password };
            prop_assert!(login == Some(expected));
        }

        #[test]
        fn no_text_panics(text in "(https?://)?[a-zé:@/%İ]{0,12}") {
            Url::parse(&text).0.has_stray_login();
        }
    }
}
