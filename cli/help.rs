//! The text that follows the flags in `--help`.

use salt_rs_master::runners;

pub(crate) const TARGETS: &str = "\
Examples:
  salt-rs 'web*'                                      ids that start with web
  salt-rs -G 'os:Ubuntu'                              by grain
  salt-rs -C 'G@roles:db and not S@10.16.0.0/12'      by several terms
  salt-rs -I 'stage:prod' --out=json                  as a sorted JSON array
  salt-rs -G 'roles:web' test.ping                    run a function on them
  salt-rs '*' cmd.run uptime --batch 10%              a tenth at a time
  salt-rs '*' --where 'num_cpus>=16'                  narrowed by a comparison
  salt-rs -G 'roles:web' --why db1                    why one is selected or not
  salt-rs run cache.summary os                        how many have each value
  salt-rs run cache.grains 'web1*'                    what is cached about them
  salt-rs run cache.migrate src_driver=localfs dst_driver=sqlite dry_run=True

Exit status:
  0 success, 1 a failed or missing return, 2 nothing matched,
  64 bad target or arguments, 69 master, cache or keys unavailable,
  77 refused by an access rule, 78 bad config";

pub(crate) const KEYS: &str = "\
Examples:
  salt-rs key                          every key, by state
  salt-rs key -f web1                  compare with 'salt-call --local key.finger' there
  salt-rs key -a 'web*'                accept the pending keys that match
  salt-rs key -d web1 --only denied    remove the denied key, and keep the accepted one";

pub(crate) const COPIES: &str = "\
Examples:
  salt-rs cp 'web*' motd /etc/motd                  one text file
  salt-rs cp -G 'os:Debian' a.conf b.conf /etc/app  several, into a folder that is there
  salt-rs cp --chunked '*' release/ /opt/app/       folders and binary files, with their modes";

pub(crate) const COMPLETIONS: &str = "\
Examples:
  salt-rs completions bash > /etc/bash_completion.d/salt-rs
  salt-rs completions zsh > ~/.zfunc/_salt-rs
  salt-rs completions fish > ~/.config/fish/completions/salt-rs.fish";

const RUNNER_EXAMPLES: &str = "\
Examples:
  salt-rs run cache.grains '*' --out=json
  salt-rs run cache.pillar 'roles:db' tgt_type=grain
  salt-rs run manage.status
  salt-rs run state.event 'salt/job/*'
  salt-rs run cache.store notes web1 '{owner: platform}'
  salt-rs run cache.migrate src_driver=localfs dst_driver=redis";

pub(crate) fn runners() -> String {
    format!("Runners:\n{}\n{RUNNER_EXAMPLES}", describe_runners(""))
}

/// The usage and the summary of each runner whose name starts with `prefix`.
pub(crate) fn describe_runners(prefix: &str) -> String {
    runners::signatures()
        .map(|(_, runner)| runner)
        .filter(|runner| runner.name.starts_with(prefix))
        .map(|runner| format!("  {}\n      {}\n", runner.usage(), runner.summary))
        .collect()
}
