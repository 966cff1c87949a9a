//! Reads text files for their columns and types: the start of a few, or all of every one.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::layout::Layout;
use super::shape::Members;
use super::{Part, delimited, json, parts};
use crate::error::Result;
use crate::files::input::Input;
use crate::files::provider::files_at_once;
use crate::files::{Request, place_of};
use crate::runtime::{self, CacheKey, Phase};

const SAMPLED_FILES: usize = 8;
/// For guessing how many rows a compressed file holds.
const PACKING_RATIO: u64 = 5;

#[derive(Debug, Default)]
pub(super) struct Survey {
    pub columns: Members,
    /// Of the first file.
    pub layout: Option<Arc<Layout>>,
    pub encoding: Option<&'static encoding_rs::Encoding>,
    pub notes: Vec<String>,
    pub is_whole: bool,
    pub has_every_file: bool,
    pub estimated_rows: u64,
    /// Of what was read.
    pub rows: u64,
    pub bytes: u64,
}

pub(super) async fn survey(inputs: &[Arc<Input>], request: &Arc<Request>) -> Result<Arc<Survey>> {
    let keys: Option<Vec<_>> = inputs.iter().map(|input| input.cache_key(0)).collect();
    let key = keys.map(|keys| CacheKey {
        file: Arc::clone(&keys[0].file),
        part: (crate::naming::hash(&keys), crate::naming::hash(&request.options)),
    });
    if let Some(whole) = key.as_ref().and_then(|key| request.memory.cached(key)) {
        return Ok(whole);
    }
    // The first file goes alone, since it tells the others what a header looks like.
    let mut survey = Survey {
        is_whole: true,
        has_every_file: request.is_thorough || inputs.len() <= SAMPLED_FILES,
        ..Survey::default()
    };
    let step = if survey.has_every_file { 1 } else { (inputs.len() - 1).div_ceil(SAMPLED_FILES - 1) };
    let bytes = inputs.iter().map(|input| input.stored_bytes()).sum();
    if request.is_thorough {
        request.meter.enter(Phase::Surveying);
        request.meter.bytes_planned.add(bytes);
    }
    for inputs in [inputs[..1].to_vec(), inputs[1..].iter().rev().step_by(step).rev().cloned().collect()] {
        let (first, at_once, shared) =
            (survey.layout.clone(), files_at_once(bytes, inputs.len(), request.memory.limit()), Arc::clone(request));
        let opened = futures::stream::iter(inputs).map(move |input| {
            futures::future::ready(parts(input, Arc::clone(&shared), first.clone(), !shared.is_thorough))
        });
        let observe = |(part, _): (Part, _)| {
            let request = Arc::clone(request);
            runtime::spawn(runtime::cpu(), async move {
                let seen = match &part.layout {
                    Some(layout) => delimited::observe(&part.chunk, layout, &request.options)?,
                    None => json::observe(&part.chunk, &request.options)?,
                };
                Ok((part, seen))
            })
        };
        let mut observed = opened.buffered(at_once).flatten().map_ok(observe).try_buffered(runtime::cores() + 1);
        while let Some((part, (columns, rows))) = observed.try_next().await? {
            survey.is_whole &= request.is_thorough || part.is_last;
            survey.add(&part, columns, rows, &request.options);
        }
    }
    survey.is_whole &= survey.has_every_file;
    let unpacked = |input: &Arc<Input>| {
        input.stored_bytes() * if crate::files::Compression::of_path(&input.name).is_some() { PACKING_RATIO } else { 1 }
    };
    survey.estimated_rows = if survey.is_whole {
        survey.rows
    } else {
        (inputs.iter().map(unpacked).sum::<u64>() / (survey.bytes / survey.rows.max(1)).max(1)).max(survey.rows)
    };
    if request.is_thorough {
        request.meter.enter(Phase::Planning);
        [&request.meter.bytes_planned, &request.meter.bytes_scanned]
            .iter()
            .for_each(|bytes| bytes.subtract(bytes.get()));
    }
    let size = 256 * survey.columns.all.len();
    Ok(match key.filter(|_| survey.is_whole) {
        Some(key) => request.memory.cache(key, survey, size),
        None => Arc::new(survey),
    })
}

impl Survey {
    fn add(&mut self, part: &Part, mut columns: Members, rows: usize, options: &crate::files::ReadOptions) {
        if self.bytes == 0 {
            (self.layout, self.encoding) = (part.layout.clone(), part.chunk.encoding);
        }
        if part.chunk.is_first {
            self.notes.extend(part.notes(options));
        }
        // Headers that differ only in case name one column, unless one file has both.
        let names: Vec<_> = columns.all.iter().map(|(name, _)| name.clone()).collect();
        for (name, _) in columns.all.iter_mut().filter(|_| part.layout.is_some()) {
            let known = place_of(name, self.columns.all.iter().map(|(known, _)| known.as_str()))
                .map(|place| &self.columns.all[place].0);
            known.filter(|known| !names.contains(known)).into_iter().for_each(|known| name.clone_from(known));
        }
        self.columns.merge(columns);
        (self.rows, self.bytes) = (self.rows + rows as u64, self.bytes + part.chunk.len() as u64);
    }
}
