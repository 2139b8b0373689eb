//! Reading and replacing the rules as text: the fleet's, or else this node's and its watched file.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use serde::Serialize;
use tower_sentinel::internal::{Validated, check_author};
use tower_sentinel::{FleetError, Loader, Rules, Sentinel};

use crate::problem::Problem;
use crate::{difference, secrets};

pub(crate) struct Editor {
    sentinel: Sentinel,
    /// Keyed, so that a version tells nothing about a password in the text.
    versions: RandomState,
    /// The version of the last edit, if it could not be saved. Held throughout an edit.
    unsaved: Mutex<Option<String>>,
}

#[derive(Serialize)]
pub(crate) struct Applied {
    pub(crate) version: String,
    rules: usize,
    saved: bool,
    message: String,
}

/// What an edit would do.
#[derive(Serialize)]
pub(crate) struct Preview {
    rules: usize,
    /// The budgets that would start again.
    restarts: Vec<String>,
    difference: String,
}

impl Editor {
    pub(crate) fn new(sentinel: Sentinel) -> Self {
        Self { sentinel, versions: RandomState::new(), unsaved: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Option<String>> {
        self.unsaved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn version(&self, text: &str) -> String {
        format!("{:016x}", self.versions.hash_one(text))
    }

    /// The file that edits go to, or why there is none.
    fn file(&self) -> Result<&Path, &'static str> {
        let is_toml = |path: &Path| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
                || std::fs::read_to_string(path)
                    .is_ok_and(|text| Loader::offline().toml(&text).is_ok())
        };
        match self.sentinel.watched_files() {
            [] => Err("the layer watches no file"),
            [only] if is_toml(only) => Ok(only),
            [_] => Err("the watched file is not TOML"),
            _ => Err("the rules come from several files"),
        }
    }

    /// What an edit starts from. The file comes first, so that a change there which has not been
    /// loaded, or cannot be, is not overwritten unseen.
    fn current(&self, unsaved: Option<&str>) -> String {
        let in_force = self.sentinel.rules().to_toml();
        if unsaved == Some(&self.version(&in_force)) {
            return in_force;
        }
        self.file()
            .ok()
            .and_then(|path| std::fs::read_to_string(path).ok())
            .filter(|text| !text.trim().is_empty())
            .unwrap_or(in_force)
    }

    /// The text with passwords hidden, and its version.
    pub(crate) async fn read(&self) -> Result<(String, String), Problem> {
        if self.sentinel.shares_rules() {
            let (text, number) = self.read_shared().await?;
            return Ok((text, number.to_string()));
        }
        let text = self.current(self.lock().as_deref());
        Ok((secrets::hide(text.trim_start_matches('\u{feff}')), self.version(&text)))
    }

    /// The newest version, though this node may be unable to load it. Without Redis, the one in force.
    async fn read_shared(&self) -> Result<(String, u64), FleetError> {
        let newest = self.sentinel.versions().await.and_then(|all| {
            all.first()
                .map(|it| it.number)
                .ok_or_else(|| FleetError::Redis("Redis has no rules yet; try again".to_owned()))
        });
        match (newest, self.sentinel.stats().fleet.and_then(|fleet| fleet.version)) {
            (Ok(number), _) => Ok((self.sentinel.version_text(number).await?, number)),
            (Err(_), Some(number)) => Ok((self.sentinel.rules().to_toml(), number)),
            (Err(error), None) => Err(error),
        }
    }

    fn load(&self, edited: &str, current: &str) -> Result<(Rules, String), Problem> {
        // The edit is judged before passwords go back in, so that no error can quote one.
        let (text, loader) = (secrets::restore(edited, current)?, self.sentinel.loader());
        let rules = loader.toml(edited)?;
        self.sentinel.check(&rules)?;
        if text == edited {
            return Ok((rules, text));
        }
        // `Debug` leaves out the one field where a password belongs.
        let same_but_for_redis = |restored: &Rules| {
            format!("{:?}", restored.set().to_file()) == format!("{:?}", rules.set().to_file())
        };
        let restored = loader.toml(&text).ok().filter(same_but_for_redis);
        let misplaced = || {
            Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "a hidden Redis URL can stand only in `redis` under [cluster]",
            )
        };
        Ok((restored.ok_or_else(misplaced)?, text))
    }

    pub(crate) fn preview(&self, edited: &str) -> Result<Preview, Problem> {
        let in_force = self.sentinel.rules();
        let (rules, current) = if self.sentinel.shares_rules() {
            (self.sentinel.load_edit(edited)?, in_force.to_toml())
        } else {
            let current = self.current(self.lock().as_deref());
            (self.load(edited, &current)?.0, current)
        };
        Ok(Preview {
            rules: rules.set().rules.len(),
            restarts: rules.restarts_from(&in_force),
            difference: difference::between(("now", &current), ("edited", edited)),
        })
    }

    pub(crate) async fn apply(
        &self,
        edited: &str,
        author: &str,
        based_on: Option<&str>,
    ) -> Result<Applied, Problem> {
        if !self.sentinel.shares_rules() {
            check_author(author)?;
            return self.apply_here(edited, author, based_on);
        }
        // A tag from before the rules were shared is no version's number.
        let based_on = based_on.map(|tag| tag.parse().unwrap_or(u64::MAX));
        let number = self.sentinel.publish(edited, author, based_on).await?.number;
        Ok(Applied {
            version: number.to_string(),
            rules: self.sentinel.rules().set().rules.len(),
            saved: true,
            message: format!("Shared as version {number}. Live nodes take it within a second."),
        })
    }

    fn apply_here(
        &self,
        edited: &str,
        author: &str,
        based_on: Option<&str>,
    ) -> Result<Applied, Problem> {
        let mut unsaved = self.lock();
        let current = self.current(unsaved.as_deref());
        if based_on.is_some_and(|version| version != self.version(&current)) {
            return Err(Problem::new(
                StatusCode::PRECONDITION_FAILED,
                "the rules have changed since they were read; read them again",
            ));
        }
        let (rules, text) = self.load(edited, &current)?;
        let (count, version) = (rules.set().rules.len(), self.version(&text));
        let written = self.file().map_err(str::to_owned).and_then(|path| {
            save(path, &text)
                .map_err(|error| format!("the file cannot be written: {}", error.kind()))
        });
        *unsaved = written.is_err().then(|| version.clone());
        self.sentinel.replace_as(rules, author)?;
        let message = written.as_ref().map_or_else(
            |why| format!("Applied, but not saved ({why}). A restart will undo it."),
            |()| "Applied and saved.".to_owned(),
        );
        Ok(Applied { version, rules: count, saved: written.is_ok(), message })
    }
}

/// Readers see the old file or the new one, never a part. A symbolic link stays one.
fn save(path: &Path, text: &str) -> io::Result<()> {
    let target = std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let mut file = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(Path::new(".")))?;
    if let Ok(metadata) = std::fs::metadata(&target) {
        if metadata.permissions().readonly() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        file.as_file().set_permissions(metadata.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(target).map(drop).map_err(|failed| failed.error)
}
