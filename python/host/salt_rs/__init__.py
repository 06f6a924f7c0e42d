"""The part of salt-rs that runs in the site's own Salt. Each public function of a module is one call."""
