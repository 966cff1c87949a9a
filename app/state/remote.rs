//! A value that arrives later. Dropping or replacing it cancels the work.

use lakelens_core::{Error, Task};

/// Idle, pending, ready or failed. It keeps its last good value while it reloads.
pub struct Remote<T> {
    task: Option<Task<T>>,
    value: Option<T>,
    error: Option<Error>,
}

impl<T> Default for Remote<T> {
    fn default() -> Self {
        Self { task: None, value: None, error: None }
    }
}

impl<T: Send + 'static> Remote<T> {
    pub fn new(task: Task<T>) -> Self {
        Self { task: Some(task), ..Self::default() }
    }

    pub fn load(&mut self, task: Task<T>) {
        (self.task, self.error) = (Some(task), None);
    }

    /// Takes in the answer, if it has come. Returns whether it just did.
    pub fn poll(&mut self) -> bool {
        let Some(answer) = self.task.as_ref().and_then(Task::poll) else { return false };
        (self.task, self.error) = (None, answer.as_ref().err().cloned());
        self.value = answer.ok();
        true
    }

    pub fn is_pending(&self) -> bool {
        self.task.is_some()
    }

    pub fn value(&self) -> Option<&T> {
        self.value.as_ref()
    }

    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

/// A remote value that follows a question: a new question replaces it.
pub struct Keyed<K, T>(Option<K>, Remote<T>);

impl<K, T> Default for Keyed<K, T> {
    fn default() -> Self {
        Self(None, Remote::default())
    }
}

impl<K: PartialEq, T: Send + 'static> Keyed<K, T> {
    pub fn get(&mut self, key: K, ask: impl FnOnce(&K) -> Task<T>) -> &Remote<T> {
        if self.0.as_ref() != Some(&key) {
            self.1 = Remote::new(ask(&key));
            self.0 = Some(key);
        }
        self.1.poll();
        &self.1
    }

    /// The last answer, whatever was asked.
    pub fn value(&self) -> Option<&T> {
        self.1.value()
    }
}
