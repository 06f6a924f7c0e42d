//! Giving up on a server that has not answered.

/// A guard that calls a function when dropped, unless the server [answered](Self::answered). A
/// request that timed out is simply dropped, and its connection may be dead without ever saying so.
pub(crate) struct ForgetUnlessAnswered<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> ForgetUnlessAnswered<F> {
    pub(crate) fn new(forget: F) -> Self {
        Self(Some(forget))
    }

    pub(crate) fn answered(mut self) {
        self.0 = None;
    }
}

impl<F: FnOnce()> Drop for ForgetUnlessAnswered<F> {
    fn drop(&mut self) {
        if let Some(forget) = self.0.take() {
            forget();
        }
    }
}
