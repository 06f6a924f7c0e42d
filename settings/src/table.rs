//! Each setting of Salt 3006 to 3008, and each of our own, with what salt-rs makes of it.
//!
//! A name appears once for each role that has it. `tests/table.rs` checks that what is obeyed is
//! read, and the integration tests that an installed Salt has no name that is missing here.

use crate::group::Scope::{Both, Master, Minion, MinionDaemon, Pillar};
use crate::group::When::{Enabled, HasEntries, Off, On, Unless};
use crate::group::{Class, Group, Refusal, Scope, When};

/// The keys of a minion's pillar that set a Python minion to work, what ours lacks for each, and whether
/// Python Salt supplies that.
pub(crate) const IN_PILLAR: [(&str, &str, bool); 3] = [
    ("beacons", "beacons", true),
    ("resources", "managed resources", false),
    ("schedule", "the scheduler", true),
];

const GITFS: &str = "
    gitfs_base gitfs_disable_saltenv_mapping gitfs_fallback gitfs_insecure_auth gitfs_mountpoint
    gitfs_passphrase gitfs_password gitfs_privkey gitfs_proxy gitfs_ref_types gitfs_refspecs
    gitfs_remotes gitfs_root gitfs_saltenv gitfs_saltenv_blacklist gitfs_saltenv_whitelist
    gitfs_ssl_verify gitfs_update_interval gitfs_user";

#[rustfmt::skip]
pub(crate) const TABLE: &[Group] = &[
    // Obeyed.

    obeyed(Both, "
        append_domain cachedir daemon default_include file_ignore_glob file_ignore_regex file_roots
        fileserver_followsymlinks fileserver_ignoresymlinks hash_type id include ipv6 keysize log_file
        log_level log_level_logfile master_sign_key_name nodegroups pidfile pki_dir publish_port root_dir
        transport user"),
    // Output.
    obeyed(Both, "
        color force_color no_color output output_file output_file_append output_indent state_output
        state_output_diff state_output_exclude state_output_profile state_output_terse state_verbose"),
    obeyed(Pillar, "
        env_order exclude_ext_pillar ext_pillar ext_pillar_first gpg_keydir jinja_env jinja_lstrip_blocks
        jinja_sls_env jinja_trim_blocks pillar pillar_includes_override_sls pillar_merge_lists
        pillar_raise_on_missing pillar_roots pillar_safe_render_error pillarenv pillarenv_from_saltenv
        renderer ssh_merge_pillar state_top"),
    obeyed(Pillar, "
        git_pillar_base git_pillar_branch git_pillar_env git_pillar_fallback git_pillar_includes
        git_pillar_insecure_auth git_pillar_passphrase git_pillar_password git_pillar_privkey
        git_pillar_proxy git_pillar_ref_types git_pillar_refspecs git_pillar_root git_pillar_ssl_verify
        git_pillar_update_interval git_pillar_user"),
    // Files from git and from minions.
    obeyed(Master, GITFS),
    obeyed(Master, "
        file_recv file_recv_max_size minionfs_blacklist minionfs_env minionfs_mountpoint
        minionfs_whitelist salt_cp_chunk_size"),
    // Who may do what.
    obeyed(Master, "peer peer_run publisher_acl publisher_acl_blacklist sudo_acl"),
    // What is handed to Python Salt, and when.
    obeyed(Master, "
        event_return_blacklist event_return_queue event_return_queue_max_seconds event_return_whitelist
        permissive_acl reactor_worker_hwm reactor_worker_threads worker_threads"),
    obeyed(Minion, "extension_modules sls_list sock_dir top_file"),
    // The daemon, and who gets in.
    obeyed(Master, "
        allow_minion_key_revoke auth_events auto_accept autoreject_file autosign_file autosign_grains_dir
        autosign_timeout cluster_pki_dir file_buffer_size
        gather_job_timeout interface job_cache keep_jobs keep_jobs_seconds key_pass keys.cache_driver
        loop_interval master_id master_pubkey_signature master_sign_pubkey master_use_pubkey_signature
        max_minions max_open_files mine_get minimum_auth_version minion_data_cache_events
        permissive_pki_access presence_events preserve_minion_cache publish_session
        publish_signing_algorithm request_server_ttl ret_port rotate_aes_key signing_key_pass sock_dir
        timeout"),
    // Handed to minions for their state runs. `failhard` also ends a batch.
    obeyed(Master, "
        default_top failhard state_aggregate state_auto_order state_events state_top_saltenv
        top_file_merging_strategy"),
    // Flags of `salt`, `salt-run` and `salt-key`, which the config fills in.
    obeyed(Master, "
        args_separator async batch batch_safe_limit batch_safe_size batch_wait cli_summary delimiter
        executor_opts gen_keys_dir include_accepted include_all include_denied include_rejected metadata
        module_executors no_parse preserve_minions preview_target progress quiet return return_config
        return_kwargs show_jid show_timeout start_event static subset verbose yes"),
    obeyed(Master, "
        cache enforce_mine_cache memcache_expire_seconds memcache_max_items minion_data_cache
        pillar.cache_driver
        cache.redis.bank_keys_prefix cache.redis.bank_prefix cache.redis.banks_prefix
        cache.redis.cluster.startup_nodes cache.redis.cluster_mode cache.redis.db cache.redis.host
        cache.redis.key_prefix cache.redis.keys_prefix cache.redis.password cache.redis.port
        cache.redis.separator cache.redis.timestamp_prefix cache.redis.unix_socket_path
        consul.consistency consul.dc consul.host consul.port consul.scheme consul.timestamp_suffix
        consul.token consul.verify
        mysql.database mysql.db mysql.host mysql.passwd mysql.password mysql.port mysql.ssl mysql.ssl_ca
        mysql.ssl_cert mysql.ssl_disabled mysql.ssl_key mysql.ssl_mode mysql.ssl_verify_cert
        mysql.ssl_verify_identity mysql.table_name mysql.unix_socket mysql.user"),
    obeyed(Minion, "
        acceptance_wait_time acceptance_wait_time_max always_verify_signature append_minionid_config_dirs
        auth_timeout autosign_grains clean_dynamic_modules cmd_blacklist_glob cmd_safe
        cmd_whitelist_glob disable_modules enable_fqdns_grains enable_legacy_startup_events
        encryption_algorithm environment extmod_blacklist extmod_whitelist file_client grains
        grains_blacklist grains_deep_merge grains_refresh_every master
        master_alive_interval master_failback master_failback_interval master_finger master_port
        master_shuffle mine_enabled mine_functions mine_interval minion_id_caching minion_id_lowercase
        minion_id_remove_domain multifunc_ordered process_count_max pub_ret random_master recon_default
        recon_max rejected_retry request_channel_timeout saltenv sign_pub_messages signing_algorithm
        start_event_grains test.foo use_master_when_local verify_master_pubkey_sign whitelist_modules
        zmq_filtering"),
    // Flags of `salt-call`, which the config fills in.
    obeyed(Minion, "local no_parse no_return_event print_metadata retcode_passthrough"),
    // Our own, which Salt ignores.
    obeyed(Both, "
        ignore_unsupported python_memory_mib python_salt python_timeout root_dir_from_config
        target_aliases"),
    obeyed(Pillar, "git_fetch_timeout pillar_timeout"),
    obeyed(Master, "
        busy_minion_timeout event_bus_length_prefix local_clients max_pending_keys max_queued_write_mib
        metrics_interface metrics_port missed_job_timeout pillar_workers presence_timeout
        master_group master_group_store
        cache.encryption_key_file cache.postgres.password cache.postgres.url
        cache.layout cache.python_masters cache.retries cache.sqlite.path cache.timeout cache.warm_mib
        cache.redis.format cache.redis.sentinel.nodes cache.redis.sentinel.password
        cache.redis.sentinel.service cache.redis.sentinel.username cache.redis.ssl
        cache.redis.ssl_ca_certs cache.redis.ssl_certfile cache.redis.ssl_keyfile cache.redis.username
        consul.cert consul.hosts consul.key consul.max_value_bytes consul.prefix"),
    obeyed(Minion, "grain_timeout module_timeout"),

    // Carried out by Python Salt, and refused without it.

    python(stops(Master, On, "running engines", "engines")),
    python(stops(Master, On, "the reactor", "reactor")),
    python(stops(Master, On, "external authentication", "external_auth")),
    python(stops(Master, HasEntries, "the master's scheduler", "schedule")),
    python(stops(Master, On, "external top data", "master_tops")),
    python(stops(Master, On, "sending events to a returner", "event_return")),
    python(stops(Master, On, "an external job cache", "ext_job_cache")),
    python(stops(Master, Unless(&["local_cache"]), "another job cache than local_cache", "master_job_cache")),
    python(stops(Pillar, On, "undefined variables in templates", "allow_undefined")),
    python(stops(Pillar, On, "decrypting after the merge", "decrypt_pillar")),
    python(stops(Pillar, On, "putting the master's config in pillar", "pillar_opts")),
    python(stops(Pillar, Unless(&["smart", "recurse", "overwrite", "none"]), "that strategy", "
        pillar_source_merging_strategy")),
    python(stops(Pillar, On, "limiting renderers", "renderer_blacklist renderer_whitelist")),
    python(stops(Pillar, On, "the old YAML loader", "use_yamlloader_old")),
    python(stops(Minion, On, "returners", "return")),
    python(stops(Minion, Unless(&["direct_call"]), "executors", "module_executors")),
    python(stops(Minion, On, "running jobs through sudo", "sudo_user")),
    python(stops(Minion, On, "grains written in Python", "grains_dirs")),
    python(stops(MinionDaemon, HasEntries, "beacons", "beacons")),
    python(stops(MinionDaemon, HasEntries, "the scheduler", "schedule")),
    python(stops(MinionDaemon, On, "states on its own minion", "startup_states")),
    python(warns(Both, On, "modules written in Python", "
        executor_dirs matchers_dirs module_dirs outputter_dirs providers render_dirs")),
    python(warns(Master, On, "salt-api", "netapi_enable_clients rest_cherrypy rest_tornado rest_wsgi")),
    python(warns(Master, On, "modules written in Python", "
        auth_dirs cache_dirs fileserver_dirs pillar_dirs runner_dirs wheel_dirs")),
    python(warns(Master, Unless(&["/var/cache/salt/master/extmods"]), "modules written in Python", "
        extension_modules")),

    // Refused, and the program stops.

    stops(Both, On, "restricting algorithms to FIPS", "fips_mode"),
    stops(Both, On, "TLS on the transport", "ssl"),
    stops(Both, On, "finding a master by broadcast", "discovery"),

    stops(Master, Unless(&["roots", "git", "gitfs", "minion", "minionfs"]),
        "another backend than roots, gitfs and minionfs", "fileserver_backend"),
    stops(Master, On, "this old name of publisher_acl", "client_acl client_acl_blacklist"),
    stops(Master, On, "this way of matching access rules", "auth.enable_expanded_auth_matching"),
    stops(Master, On, "letting in any key", "open_mode"),
    stops(Master, Unless(&["1"]), "another mode than 1", "auth_mode"),
    stops(Master, On, "checking a second signature on returns", "
        drop_messages_signature_fail require_minion_sign_messages"),
    stops(Master, On, "running Python classes beside the master", "ext_processes"),
    stops(Master, On, "sending jobs to the hosts of a roster", "enable_ssh_minions"),
    stops(Master, On, "a master cluster", "cluster_id"),
    stops(Master, On, "a syndic", "order_masters"),
    stops(Master, Unless(&["masterofmasters"]), "a syndic", "syndic_master"),
    stops(Master, On, "a second transport", "transport_opts"),

    stops(Minion, Unless(&["roots"]), "another backend than roots", "fileserver_backend"),
    stops(Minion, On, "trusting any master", "open_mode"),
    stops(Minion, On, "a second signature on returns", "minion_sign_messages"),
    stops(Minion, On, "taking the id from a function", "id_function"),
    stops(Minion, Unless(&["str", "failover", "disable"]), "another type than str, failover or disable", "
        master_type"),
    stops(Minion, On, "choosing the source address", "
        source_address source_interface_name source_publish_port source_ret_port"),
    stops(Minion, On, "locking the environment", "lock_saltenv"),
    stops(Minion, On, "sending settings along for external pillar", "pass_to_ext_pillars"),
    stops(Minion, On, "running a call on something other than this machine", "proxyid resources_dispatch"),
    stops(MinionDaemon, On, "running engines", "engines"),
    stops(MinionDaemon, On, "the reactor", "reactor"),

    // Refused, and named by `check` and in the log.

    warns(Both, Enabled, "OpenTelemetry", "metrics tracing"),
    warns(Both, On, "sending the log elsewhere", "
        fluent_handler log4mongo_handler logstash_udp_handler logstash_zmq_handler sentry_handler"),
    warns(Both, On, "rotating its own log; use logrotate", "log_rotate_max_bytes"),

    warns(Master, Unless(&["ipc"]), "the event bus on TCP ports", "ipc_mode"),
    warns(Master, On, "these events", "master_stats"),
    warns(Master, On, "these events for another backend than gitfs", "fileserver_events"),
    warns(Master, On, "autosign grains in events", "
        auth_events_autosign_grains auth_events_pend_autosign_grains"),
    warns(Master, On, "recording when a job ended", "job_cache_store_endtime"),
    warns(Master, On, "a master's own environment in templates", "environment saltenv"),
    warns(Master, On, "choosing in the config what a command does", "
        accept accept_all delete delete_all doc finger finger_all gen_keys gen_signature list print
        print_all reject reject_all"),

    warns(Minion, On, "these grains", "
        fibre_channel_grains grain_opts iscsi_grains metadata_server_grains napalm_host_dns_grain
        nvme_grains"),
    warns(Minion, On, "running without grains", "skip_grains"),
    warns(Minion, On, "a job cache on the minion", "cache_jobs"),
    warns(Minion, On, "metadata on a call's return", "metadata"),
    warns(Minion, On, "this flag of salt-call in the config", "doc file_root grains_run pillar_root"),
    warns(MinionDaemon, On, "collecting grains before each job", "grains_refresh_pre_exec"),
    warns(MinionDaemon, On, "keeping pillar on the minion's disk", "minion_pillar_cache"),
    warns(MinionDaemon, On, "returns for the mine's updates", "mine_return_job"),
    warns(MinionDaemon, On, "holding jobs back while memory is short", "minion_memory_headroom"),
    warns(MinionDaemon, Unless(&["resources"]), "managed resources", "resource_pillar_key"),
    warns(Minion, Off, "keeping lspci from being run", "enable_lspci"),

    // These three are on in Salt unless they are turned off. They count where a config spells them out.
    warns(Master, On, "keeping runners' results as jobs", "runner_returns"),
    warns(Minion, On, "the grains of GPUs", "enable_gpu_grains"),
    warns(Minion, On, "masking pillar values", "pillar_mask_output"),

    // Harmless, each for the reason above it.

    // They tune Python's processes, sockets, loaders and caches.
    harmless(Both, "
        cache_sreqs cython_enable enable_zip_modules event_match_type features gpg_cache gpg_cache_backend
        gpg_cache_ttl ipc_write_buffer ipc_write_timeout lazy_loader_strict_matching max_event_size
        multiprocessing optimization_order pillar_cache pillar_cache_backend pillar_cache_ttl
        roots_update_interval sock_pool_size tcp_keepalive tcp_keepalive_cnt tcp_keepalive_idle
        tcp_keepalive_intvl use_superseded utils_dirs verify_env virtual_timer zmq_heartbeat_ivl
        zmq_heartbeat_timeout zmq_monitor"),
    harmless(Master, "
        batch_manager_loop_interval cache.redis.cluster.skip_full_coverage_check con_cache
        event_publisher_niceness fileserver_interval fileserver_list_cache_time fileserver_update_niceness
        fileserver_verify_config key_cache maintenance_interval maintenance_niceness master_async_mworker
        master_mworker_max_inflight memcache_debug memcache_full_cleanup mworker_niceness
        mworker_queue_niceness ping_on_rotate pub_hwm pub_server_niceness pub_server_write_queue_size
        publish_drain_timeout publish_timeout req_server_niceness tcp_master_pub_port
        tcp_master_publish_pull tcp_master_pull_port tcp_master_workers worker_pools worker_pools_enabled
        zmq_backlog zmq_filtering"),
    harmless(Minion, "
        file_buffer_size grains_cache grains_cache_expiration ipc_mode loop_interval
        minion_jid_queue_hwm modules_max_memory refresh_grains_cache tcp_pub_port tcp_pull_port"),
    // Git has one provider, whole histories and a lock that ends with its process. It needs only the
    // private half of a key. minionfs is read afresh.
    harmless(Both, "
        git_pillar_depth git_pillar_disable_saltenv_mapping git_pillar_global_lock git_pillar_provider
        git_pillar_pubkey git_pillar_verify_config gitfs_depth gitfs_global_lock gitfs_provider
        gitfs_pubkey minionfs_update_interval"),
    // They tune how a minion finds its master and tries again. Ours never gives up.
    harmless(Minion, "
        auth_retries auth_safemode auth_tries master_tries master_uri_format ping_interval
        random_reauth_delay random_startup_delay recon_randomize request_channel_tries
        resolve_dns_fallback restart_on_error retry_dns retry_dns_count return_retry_timer
        return_retry_timer_max return_retry_tries tcp_authentication_retries tcp_reconnect_backoff"),
    // They change how the log or a result looks, or ask for diagnostics of Python.
    harmless(Both, "
        color_theme hard_crash key_logfile log_datefmt log_datefmt_console log_datefmt_logfile
        log_fmt_console log_fmt_jid log_fmt_logfile log_fmt_minion_id log_granular_levels
        log_rotate_backup_count nested_indent out.table.* profiling_enabled
        profiling_path state_compress_ids state_output_pct state_tabular strip_colors"),
    // salt-rs always does the strict or the exact thing: a message that gpg cannot decrypt is an
    // error, jobs are signed and have ids of their own, and presence follows connections.
    harmless(Both, "gpg_decrypt_must_succeed unique_jid"),
    harmless(Master, "detect_remote_minions remote_minions_port sign_pub_messages"),
    harmless(Minion, "permissive_pki_access"),

    // They matter only beside a setting that is refused, or that Python Salt carries out.
    harmless(Both, "
        azurefs azurefs_update_interval decrypt_pillar_default decrypt_pillar_delimiter
        decrypt_pillar_renderers disable_aes_with_tls hgfs_update_interval
        master_tops_first reactor_niceness reactor_refresh_interval
        s3fs_update_interval svnfs_update_interval
        thorium_interval thorium_roots thorium_top thoriumenv"),
    harmless(Master, "
        auth.* client_acl_verify django_auth_path django_auth_settings eauth eauth_acl_module eauth_tokens
        eauth_tokens.cache_driver eauth_tokens.cluster_id keep_acl_in_token mktoken password
        token token_dir token_expire token_expire_user_override token_file username
        cluster_auto_replace_voters cluster_demote_cooldown cluster_election_max cluster_election_min
        cluster_encryption_algorithm cluster_isolated_filesystem cluster_join_timeout cluster_key_pass
        cluster_max_log_size cluster_max_voters cluster_min_voters cluster_peers cluster_pool_port
        cluster_pub_fingerprint cluster_secret cluster_voter_health_check_interval cluster_voter_timeout
        event_return_niceness master_stats_event_iter netapi_allow_raw_shell netapi_disable_clients
        signing_algorithm
        hgfs_base hgfs_branch_method hgfs_mountpoint hgfs_remotes hgfs_root hgfs_saltenv_blacklist
        hgfs_saltenv_whitelist
        svnfs_branches svnfs_mountpoint svnfs_remotes svnfs_root svnfs_saltenv_blacklist
        svnfs_saltenv_whitelist svnfs_tags svnfs_trunk
        syndic_dir syndic_event_forward_timeout syndic_failover syndic_forward_all_events
        syndic_jid_forward_cache_hwm syndic_log_file syndic_master_port syndic_mode syndic_pidfile
        syndic_retries syndic_sock_dir syndic_user syndic_wait
        etcd.* mmap_cache_key_size mmap_cache_max_segment_bytes mmap_cache_size mmap_cache_slot_size
        mmap_key_id_size mmap_key_max_segment_bytes mmap_key_size mmap_key_slot_size"),
    harmless(Minion, GITFS),
    harmless(Minion, "
        beacons_before_connect disable_returners executor_opts file_recv_max_size minion_memory_max
        resources_tgt resources_tgt_type returner_dirs scheduler_before_connect splaytime
        reactor_worker_hwm reactor_worker_threads syndic_finger syndic_retries"),

    // They are for states, modules, runners or renderers, which only Python Salt has.
    harmless(Both, "
        ca_bundle ca_bundle_url docker.* http_connect_timeout http_max_body http_request_timeout mysql.*
        no_proxy on_demand_ext_pillar proxy_host proxy_password proxy_port proxy_username range_server redis.* s3.*
        state_max_parallel test use_os_truststore vault verify_ssl
        pass_dir pass_gnupghome pass_strict_fetch pass_variable_prefix
        winrepo_branch winrepo_cachefile winrepo_depth winrepo_dir winrepo_dir_ng winrepo_fallback
        winrepo_insecure_auth winrepo_passphrase winrepo_password winrepo_privkey winrepo_provider
        winrepo_proxy winrepo_pubkey winrepo_refspecs winrepo_remotes winrepo_remotes_ng
        winrepo_ssl_verify winrepo_user"),
    harmless(Master, "
        clean_dynamic_modules enable_fqdns_grains enable_gpu_grains enable_lspci extmod_blacklist
        extmod_whitelist file_client jid local lock_saltenv master_roots pillar_mask_output
        queue_dirs runner_queue skip_grains sqlite_queue_dir userdata_template
        resource_index_primary_capacity resource_index_primary_slot_size
        resource_registry_compact_load_factor resource_registry_compact_min_interval
        resource_registry_compact_tombstone_ratio"),
    harmless(Minion, "
        autoload_dynamic_modules backup_mode default_top disabled_requisites failhard
        fileserver_ftp_timeout global_state_conditions minion_restart_command snapper_states
        snapper_states_config state_aggregate state_auto_order state_events state_queue
        state_runs_disabled state_top_saltenv states_dir states_dirs top_file_merging_strategy
        update_restart_services update_url whitelist_state_modules winrepo_cache_expire_max
        winrepo_cache_expire_min winrepo_installer_cache_expire winrepo_source_dir"),

    // They are for Salt's other programs: salt-ssh, salt-api, salt-proxy, salt-cloud and salt-pip.
    harmless(Master, "
        api_logfile api_pidfile bootstrap_delay min_extra_mods regen_thin rest_timeout roster
        roster_defaults roster_file rosters ssh_config_file ssh_identities_only ssh_keepalive
        ssh_keepalive_count_max ssh_keepalive_interval ssh_list_nodegroups ssh_log_file ssh_minion_opts
        ssh_passwd ssh_port ssh_priv ssh_priv_passwd ssh_run_pre_flight ssh_scan_ports ssh_scan_timeout
        ssh_sudo ssh_sudo_user ssh_timeout ssh_update_roster ssh_use_home_key ssh_user
        thin_exclude_saltexts thin_extra_mods thin_saltext_allowlist thin_saltext_blocklist"),
    harmless(Minion, "
        add_proxymodule_to_opts metaproxy proxy proxy_always_alive proxy_deep_merge_pillar_in_opts
        proxy_keep_alive proxy_keep_alive_interval proxy_merge_grains_in_module proxy_merge_pillar_in_opts
        proxy_merge_pillar_in_opts_strategy proxy_mines_pillar saltpip_allow_find_links
        saltpip_disable_pip_version_check saltpip_no_deps saltpip_no_index saltpip_use_pythonpath"),

    // Salt has a default for them, or its manual shows them, and nothing in that role acts on them.
    harmless(Both, "cluster_mode conf_file win_gitrepos win_repo yaml_utf8"),
    harmless(Master, "
        archive_jobs dummy_pub external_nodes pillar_gitfs_ssl_verify pillar_version
        request_server_aes_session search serial win_repo_mastercachefile winrepo_mastercachefile"),
    harmless(Minion, "
        auto_accept autosign_timeout cache ext_job_cache file_recv interface keys.cache_driver password
        pillar.cache_driver publisher_acl publisher_acl_blacklist salt_cp_chunk_size test.bar test.baz username
        win_repo_cachefile"),
    // Flags that Salt has acted on before it reads the config, or that only serve a refused one.
    harmless(Both, "args_stdin config_dir disable_keepalive saltfile versions_report"),
    harmless(Master, "
        auto_create compound config_dump grain grain_pcre ipcidr list_all list_hosts
        nodegroup pcre pillar_pcre pillar_target priv pub range signature_path"),
];

const fn obeyed(scope: Scope, names: &'static str) -> Group {
    group(scope, Class::Obeyed, names)
}

const fn harmless(scope: Scope, names: &'static str) -> Group {
    group(scope, Class::Harmless, names)
}

const fn stops(scope: Scope, when: When, feature: &'static str, names: &'static str) -> Group {
    let refusal = Refusal {
        feature,
        when,
        stops: true,
        runs_in_python: false,
    };
    group(scope, Class::Refused(refusal), names)
}

const fn warns(scope: Scope, when: When, feature: &'static str, names: &'static str) -> Group {
    let refusal = Refusal {
        feature,
        when,
        stops: false,
        runs_in_python: false,
    };
    group(scope, Class::Refused(refusal), names)
}

/// A refusal that holds only where there is no Python Salt.
const fn python(mut refused: Group) -> Group {
    if let Class::Refused(refusal) = &mut refused.class {
        refusal.runs_in_python = true;
    }
    refused
}

const fn group(scope: Scope, class: Class, names: &'static str) -> Group {
    Group {
        scope,
        class,
        names,
    }
}
