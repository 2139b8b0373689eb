//! Hands each job to the master that has its key, and follows the masters as they change.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower_sentinel_core::cluster::Health;
use tower_sentinel_core::rule::Cluster;

use crate::address::Address;
use crate::connection::connect_limit;
use crate::job::{Job, Request};
use crate::server::{Notice, Server};
use crate::topology::{SLOTS, Topology, discover, slot_of};

/// The pause between two looks at the topology doubles between these. Sentinels are always asked.
const PAUSE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
const MOVING_PAUSE: Duration = Duration::from_millis(5);
const NO_MASTER: u16 = u16::MAX;

struct Master {
    address: Address,
    jobs: UnboundedSender<Job>,
    /// It stays down while it is tried again, so that no call waits for that.
    health: Health,
}

pub(crate) struct Router {
    seeds: Vec<Address>,
    settings: Arc<Cluster>,
    on_health: Box<dyn Fn(&Health) + Send>,
    masters: Vec<Master>,
    /// Each slot's place in `masters`. Empty if the first has all.
    slots: Vec<u16>,
    /// Who else can tell the topology, and whether it is asked with no cause.
    contacts: Vec<Address>,
    is_watched: bool,
    /// Why the last look failed.
    error: Option<String>,
    /// The jobs that wait for the first look.
    early: Option<Vec<Job>>,
    next_look: Option<Instant>,
    last_look: (Instant, Duration),
    notices: (UnboundedSender<Notice>, UnboundedReceiver<Notice>),
}

impl Router {
    pub(crate) fn new(
        seeds: Vec<Address>,
        settings: Cluster,
        on_health: Box<dyn Fn(&Health) + Send>,
    ) -> Self {
        let (masters, slots, contacts, is_watched, error) = Default::default();
        Self {
            seeds,
            settings: Arc::new(settings),
            on_health,
            masters,
            slots,
            contacts,
            is_watched,
            error,
            early: Some(Vec::new()),
            next_look: Some(Instant::now()),
            last_look: (Instant::now(), PAUSE.0),
            notices: unbounded_channel(),
        }
    }

    pub(crate) async fn run(mut self, mut inbox: UnboundedReceiver<Request>) {
        let (mut requests, mut looks, mut delayed) = (Vec::new(), JoinSet::new(), JoinSet::new());
        loop {
            let next_look = self.next_look.filter(|_| looks.is_empty());
            tokio::select! {
                biased;
                Some(notice) = self.notices.1.recv() => self.hear(notice, &mut delayed),
                Some(Ok(found)) = looks.join_next() => self.follow(found),
                Some(Ok(job)) = delayed.join_next() => self.route(job),
                Some(()) = OptionFuture::from(next_look.map(sleep_until)) => {
                    let (contacts, settings) = (self.all_contacts(), Arc::clone(&self.settings));
                    looks.spawn(async move { discover(&contacts, &settings).await });
                    self.next_look = None;
                }
                count = inbox.recv_many(&mut requests, 256) => {
                    if count == 0 {
                        return;
                    }
                    let now = Instant::now();
                    for request in requests.drain(..) {
                        self.route(Job::new(request, self.settings.prefix(), now));
                    }
                }
            }
        }
    }

    /// A job with no master to go to is dropped.
    fn route(&mut self, job: Job) {
        if let Some(early) = &mut self.early {
            return early.push(job);
        }
        let place = if self.slots.is_empty() { 0 } else { self.slots[slot_of(&job.key)] };
        if let Some(master) =
            self.masters.get(usize::from(place)).filter(|it| it.health.error().is_none())
        {
            let _ = master.jobs.send(job);
        }
    }

    fn hear(&mut self, notice: Notice, delayed: &mut JoinSet<Job>) {
        let is_overdue = |job: &Job| job.since.elapsed() > connect_limit(&self.settings);
        match notice {
            Notice::Up(address) => self.set_health(&address, Health::Up),
            Notice::Down(address, error, _jobs) => {
                self.set_health(&address, Health::Down(error));
                self.look_again();
            }
            Notice::Moved(job, ..) | Notice::Again(job) if is_overdue(&job) => {
                job.reject("its slot is being moved, and that does not end");
            }
            Notice::Moved(job, slot, owner) => {
                // Where CLUSTER SLOTS is not allowed, this is the only way to learn them.
                self.slots.resize(SLOTS, 0);
                self.slots[slot % SLOTS] = self.place_of(&owner);
                if !self.contacts.is_empty() {
                    self.look_again();
                }
                // Two masters can each name the other for a while.
                match job.since.elapsed() < PAUSE.0 {
                    true => self.route(job),
                    false => self.hear(Notice::Again(job), delayed),
                }
            }
            Notice::Again(job) => {
                _ = delayed.spawn(async {
                    sleep(MOVING_PAUSE).await;
                    job
                })
            }
        }
    }

    fn set_health(&mut self, address: &Address, health: Health) {
        if let Some(master) = self.masters.iter_mut().find(|master| master.address == *address) {
            self.error.take_if(|_| health == Health::Up);
            master.health = health;
            self.report();
        }
    }

    fn report(&self) {
        let mut errors: Vec<&str> =
            self.masters.iter().filter_map(|it| it.health.error()).collect();
        if errors.len() == self.masters.len() {
            return (self.on_health)(&Health::Down(
                self.error.clone().unwrap_or_else(|| errors.join("; ")),
            ));
        }
        errors.extend(self.slots.contains(&NO_MASTER).then_some("some slots have no master"));
        if !errors.is_empty() {
            (self.on_health)(&Health::Partial(errors.join("; ")));
        } else if self.masters.iter().all(|master| master.health == Health::Up) {
            (self.on_health)(&Health::Up);
        }
    }

    fn look_again(&mut self) {
        let (last, pause) = &mut self.last_look;
        if last.elapsed() > 2 * PAUSE.1 {
            *pause = PAUSE.0;
        }
        self.next_look.get_or_insert(*last + *pause);
    }

    /// Those that are known to be down come last.
    fn all_contacts(&self) -> Vec<Address> {
        let mut all: Vec<Address> = Vec::new();
        for contact in self.contacts.iter().chain(&self.seeds) {
            all.extend((!all.contains(contact)).then(|| contact.clone()));
        }
        let is_down = |it: &Address| {
            self.masters.iter().any(|own| own.address == *it && own.health.error().is_some())
        };
        all.sort_by_key(is_down);
        all
    }

    /// Starts the master's task, if it has none.
    fn place_of(&mut self, address: &Address) -> u16 {
        let known = self.masters.iter().position(|master| master.address == *address);
        let start = || {
            let ((jobs, inbox), notices) = (unbounded_channel(), self.notices.0.clone());
            let settings = Arc::clone(&self.settings);
            tokio::spawn(Server { address: address.clone(), settings, inbox, notices }.run());
            jobs
        };
        match known {
            Some(place) if self.masters[place].jobs.is_closed() => {
                self.masters[place].jobs = start()
            }
            Some(_) => {}
            None => self.masters.push(Master {
                address: address.clone(),
                jobs: start(),
                health: Health::Connecting,
            }),
        }
        known.unwrap_or(self.masters.len() - 1) as u16
    }

    fn follow(&mut self, found: Result<Topology, String>) {
        self.last_look = (Instant::now(), (2 * self.last_look.1).min(PAUSE.1));
        self.error = found.as_ref().err().cloned();
        match found {
            Ok(Topology::Single(master)) => self.use_only(&master, None),
            Ok(Topology::Watched { master, sentinel }) => self.use_only(&master, Some(sentinel)),
            Ok(Topology::Sharded { masters, replicas }) => {
                self.masters.retain(|own| masters.iter().any(|it| it.1 == own.address));
                self.slots = vec![NO_MASTER; SLOTS];
                for (range, address) in &masters {
                    let place = self.place_of(address);
                    self.slots.get_mut(range.clone()).unwrap_or_default().fill(place);
                }
                self.contacts =
                    self.masters.iter().map(|it| it.address.clone()).chain(replicas).collect();
            }
            // The masters may be well, though nobody who knows them is.
            Err(_) if self.is_watched => {
                let known: Vec<Address> =
                    self.masters.iter().map(|it| it.address.clone()).collect();
                known.iter().for_each(|address| _ = self.place_of(address));
            }
            Err(_) => {}
        }
        self.report();
        self.early.take().into_iter().flatten().for_each(|job| self.route(job));
        let is_ailing =
            self.masters.iter().any(|it| it.jobs.is_closed()) || self.slots.contains(&NO_MASTER);
        if self.error.is_some() || self.is_watched || is_ailing {
            self.look_again();
        }
    }

    fn use_only(&mut self, master: &Address, sentinel: Option<Address>) {
        self.masters.retain(|own| own.address == *master);
        self.place_of(master);
        (self.slots, self.is_watched) = (Vec::new(), sentinel.is_some());
        self.contacts = sentinel.into_iter().collect();
    }
}
