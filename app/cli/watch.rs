//! `lakelens watch`

use std::time::Duration;

use lakelens_core::quantity::{counted, instant};

const TICK: Duration = Duration::from_millis(100);

pub fn run(memory_limit: Option<usize>) -> anyhow::Result<()> {
    let lakelens = super::open(memory_limit)?;
    let (interrupt, watcher, mut announced) = (lakelens.interrupt(), lakelens.watch(), None);
    while interrupt.poll().is_none() {
        std::thread::sleep(TICK);
        let scheduled = watcher
            .jobs()
            .transpose()?
            .map(|all| all.iter().filter(|status| status.job.next_run_ms().is_some()).count());
        if let Some(count) = scheduled.filter(|_| std::mem::replace(&mut announced, scheduled) != scheduled) {
            eprintln!("Watching {}. Ctrl+C stops.", counted(count as u64, "job"));
        }
        for (id, run) in watcher.take_ended().into_iter().filter_map(|job| Some((job.id, job.last_run?))) {
            let time = instant(run.started_ms, &lakelens.time_zone());
            run.message.iter().for_each(|message| eprintln!("{time} job {id}: {message}"));
            run.error
                .iter()
                .flat_map(|error| error.lines())
                .for_each(|line| eprintln!("{time} job {id}: Error: {line}"));
        }
    }
    watcher.stop(super::query::CLEANUP_TIMEOUT);
    lakelens.prepare_to_exit();
    Ok(())
}
