//! The daemon's services, on stores in memory.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use salt_rs_cache::group::MemoryGroupStore;
use salt_rs_cache::{Address, async_trait};
use salt_rs_fleet::keys::{KeyEdit, KeyState, KeyStore, MemoryKeys, Transition};
use salt_rs_fleet::{FleetError, Minions};
use salt_rs_model::{Config, Jid, MinionId, Pack, Packed, Value, View, yaml};
use salt_rs_roots::MemorySource;
use salt_rs_targeting::TargetKind;
use salt_rs_wire::sign_in::MasterIdentity;
use tempfile::TempDir;
use tokio::time::Instant;

use super::cache::MemoryCache;
use super::{TestMinion, WORK, id, key_pair, pass_seconds};
use crate::access::{Access, LocalUser, Principal};
use crate::daemon::{Parts, Services, Settings, Stores};
use crate::files::{FileServer, FileSettings};
use crate::jobs::store::MemoryJobs;
use crate::jobs::{Call, JobRequest, JobUpdate, NoReturnReason, Selector, Standing, TargetText};
use crate::keys::{KeyAction, Keys};
use crate::metrics::Metrics;
use crate::pillar::{RenderInputs, RenderPass, Rendered, Renderer};
use crate::tasks::Tasks;

pub(crate) struct TestMaster {
    /// Leaked, so that a minion can hold what borrows from a service.
    pub(crate) services: &'static Services,
    pub(crate) keys: Arc<MemoryKeys>,
    pub(crate) cache: Arc<MemoryCache>,
    pub(crate) job_store: Arc<MemoryJobs>,
    /// `keys`, unless the master is in a group.
    key_store: Arc<dyn KeyStore>,
    pub(crate) tasks: Tasks,
    config: Config,
    /// For `pki_dir`, where the register leaves a note.
    _dir: TempDir,
}

/// Gives every minion an empty pillar, after as many milliseconds as its grain `render_ms` says.
struct TimedRenderer;

#[async_trait]
impl Renderer for TimedRenderer {
    fn has_usual_environments(&self, _: &MinionId, _: &RenderInputs) -> bool {
        true
    }

    async fn render(
        &self,
        _: &MinionId,
        inputs: &RenderInputs,
        _: Instant,
        _: Arc<RenderPass>,
    ) -> Option<Rendered> {
        let milliseconds = inputs
            .grains
            .as_ref()?
            .view()
            .get("render_ms")
            .and_then(View::as_int);
        tokio::time::sleep(Duration::from_millis(milliseconds.unwrap_or(1))).await;
        Some(Rendered {
            pillar: Ok(Packed::empty_map()),
            lacking: Vec::new(),
        })
    }
}

impl TestMaster {
    /// A master that has been up for long enough not to expect anyone back. `settings` is a map in YAML.
    pub(crate) async fn start(settings: &str) -> Self {
        Self::on(settings, MemoryCache::new().into(), None).await
    }

    /// Another master on the same cache, in the group that has `store`.
    pub(crate) async fn beside(&self, settings: &str, store: Arc<MemoryGroupStore>) -> Self {
        Self::on(settings, self.cache.clone(), Some(store)).await
    }

    pub(crate) async fn first_of_group(settings: &str, store: Arc<MemoryGroupStore>) -> Self {
        Self::on(settings, MemoryCache::new().into(), Some(store)).await
    }

    async fn on(
        settings: &str,
        cache: Arc<MemoryCache>,
        store: Option<Arc<MemoryGroupStore>>,
    ) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.set("pki_dir", dir.path().to_str().unwrap());
        config.set("transport", "tcp");
        config.set("cache.layout", "3008");
        for (name, value) in yaml::load(settings).unwrap().as_map().unwrap().iter() {
            config.set(name.as_str().unwrap(), value.clone());
        }
        let keys = Arc::new(MemoryKeys::default());
        let job_store = Arc::new(MemoryJobs::default());
        let stores = match store {
            Some(store) => {
                Stores::in_group(&config, super::group(store), job_store.clone()).unwrap()
            }
            None => Stores {
                keys: keys.clone(),
                jobs: job_store.clone(),
                shared: None,
            },
        };
        stores.keys.prepare().await.unwrap();
        let parts = Parts {
            config: config.clone(),
            git_remotes: Vec::new(),
            identity: MasterIdentity {
                key: key_pair(0).clone(),
                public_text: key_pair(0).public().to_pem(),
                endorsement: None,
                publish_port: 4505,
            },
            minions: Minions::warmed(&config, cache.clone(), stores.keys.clone())
                .unwrap()
                .into(),
            job_store: stores.jobs,
            shared: stores.shared,
            files: FileServer::new(
                FileSettings::from_config(&config).unwrap(),
                Arc::new(MemorySource::default()),
            ),
            renderer: Arc::new(TimedRenderer),
            python: None,
            metrics: Metrics::new().into(),
        };
        let tasks = Tasks::default();
        let services =
            Services::start(Settings::from_config(&config).unwrap(), parts, &tasks).unwrap();
        tokio::spawn(services.data.clone().keep_writing());
        pass_seconds(20).await;
        Self {
            services: Box::leak(services.into()),
            keys,
            cache,
            job_store,
            key_store: stores.keys,
            tasks,
            config,
            _dir: dir,
        }
    }

    /// A minion that is accepted, connected, and has reported these grains.
    pub(crate) async fn enrol(&self, name: &str, grains: &str) -> Arc<TestMinion> {
        let minion = TestMinion::new(self, name, 1);
        self.put_key(KeyState::Accepted, name, 1).await;
        assert!(minion.connect().await && minion.report(grains).await);
        minion
    }

    /// Writes a key as another program would, without telling the master.
    pub(crate) async fn put_key(&self, state: KeyState, name: &str, key: usize) {
        let write = KeyEdit::Write(state, key_pair(key).public().to_pem());
        self.key_store
            .transition(Transition::new(&id(name), [write]))
            .await
            .unwrap();
    }

    /// Does what `salt-rs key` does.
    pub(crate) async fn change_key(&self, action: KeyAction, state: KeyState, name: &str) {
        let keys = Keys::new(&self.config, self.key_store.clone()).unwrap();
        let seen = keys.look_at(&[(state, id(name))]).await.unwrap();
        let (changes, outcome) = keys.change(action, &seen, |_| {}).await;
        outcome.unwrap();
        self.services
            .revocation
            .keys_changed(action, &[id(name)])
            .await;
        self.services
            .data
            .purge(&Vec::from_iter(changes.to_purge), &())
            .await
            .unwrap();
    }

    /// The states in which `name` has a key.
    pub(crate) async fn key_states(&self, name: &str) -> Vec<KeyState> {
        let mut states = Vec::new();
        for state in KeyState::ALL {
            if self
                .key_store
                .get(state, &id(name))
                .await
                .unwrap()
                .is_some()
            {
                states.push(state);
            }
        }
        states
    }

    /// One entry of what is cached about `name` in `bank`.
    pub(crate) fn cached(&self, bank: &str, name: &str, entry: &str) -> Option<Value> {
        let record = self.cache.peek(&Address::new(bank, name).unwrap())?;
        Some(Packed::new(record).unwrap().view().get(entry)?.into())
    }

    /// The grain `version` of each write to the grains of `name`, in order.
    pub(crate) fn written_versions(&self, name: &str) -> Vec<u64> {
        let records = self.cache.history(&Address::new("grains", name).unwrap());
        let version = |record| Packed::new(record).unwrap().view().get("version")?.as_int();
        records.into_iter().filter_map(version).collect()
    }

    /// Submits a job as root, for whom `alice` has used sudo.
    pub(crate) fn submit(
        &self,
        request: JobRequest,
    ) -> BoxStream<'static, Result<JobUpdate, FleetError>> {
        let root = LocalUser::new(0, "root".into()).through_sudo(Some("alice".into()));
        let permit = Access::default().authorize(&Principal::LocalUser(root), request);
        self.services.jobs.submit(permit.unwrap())
    }

    /// Has the user `name` send a job under the master's rules, and follows it to its end.
    pub(crate) async fn run_as(&self, name: &str, request: JobRequest) -> JobReport {
        let user = Principal::LocalUser(LocalUser::new(u32::MAX - 1, name.into()));
        let mut report = JobReport::default();
        match Access::from_config(&self.config)
            .unwrap()
            .authorize(&user, request)
        {
            Ok(permit) => {
                let mut updates = self.services.jobs.submit(permit);
                while let Some(update) = updates.next().await {
                    report.take(update);
                }
            }
            Err(forbidden) => report.error = Some(forbidden.into()),
        }
        report
    }

    /// Follows a job to its end. That starts at once, on a task of its own.
    pub(crate) fn run(&self, request: JobRequest) -> impl Future<Output = JobReport> + use<> {
        let mut updates = self.submit(request);
        let following = tokio::spawn(async move {
            let start = Instant::now();
            let mut report = JobReport::default();
            while let Some(update) = updates.next().await {
                report.take(update);
            }
            report.seconds = start.elapsed().as_secs();
            report
        });
        async { following.await.unwrap() }
    }
}

/// A job that takes `seconds` on each minion.
pub(crate) fn job(selector: Selector, seconds: u64) -> JobRequest {
    let mut call = Call::of(WORK);
    call.functions[0].arguments.push(seconds.packed().unwrap());
    JobRequest::new(selector, call)
}

pub(crate) fn by_grain(target: &str) -> Selector {
    Selector::Target(TargetText::new(TargetKind::Grain, target))
}

/// All that the reader of a job has heard.
#[derive(Debug, Default)]
pub(crate) struct JobReport {
    pub(crate) jid: Option<Jid>,
    pub(crate) sent_to: Vec<MinionId>,
    pub(crate) undecided: Vec<MinionId>,
    pub(crate) returned: Vec<MinionId>,
    pub(crate) silent: Vec<(MinionId, NoReturnReason)>,
    pub(crate) notes: Vec<String>,
    pub(crate) error: Option<FleetError>,
    /// How long the job took, on the paused clock.
    pub(crate) seconds: u64,
}

impl JobReport {
    pub(crate) fn take(&mut self, update: Result<JobUpdate, FleetError>) {
        match update {
            Ok(JobUpdate::Sent { jid, minions, .. }) => {
                self.jid = Some(jid);
                self.sent_to = minions;
            }
            Ok(JobUpdate::Undecided(ids)) => self.undecided = ids,
            Ok(JobUpdate::Returned(answer)) if answer.standing == Standing::Expected => {
                self.returned.push(answer.id)
            }
            Ok(JobUpdate::Silent { id, why, .. }) => self.silent.push((id, why)),
            Ok(JobUpdate::Note(note)) => self.notes.push(note),
            Ok(JobUpdate::Returned(_)) => {}
            Err(error) => self.error = Some(error),
        }
    }
}
