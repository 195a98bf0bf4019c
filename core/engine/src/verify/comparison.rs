//! The outcome of a comparison, as `verify` reports it.

use anabranch_api::{Error, Result, json_rows};
use anabranch_storage::Spool;
use serde::Serialize;

use super::{
    digest::Digests,
    judge::{Kind, Verdict},
};

const MAX_SAMPLES_OF_A_KIND: usize = 10;

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub equal: u64,
    pub missing: u64,
    pub extra: u64,
    pub differing: u64,
    /// Rows that are changing, or that the source no longer knows of.
    pub unjudged: u64,
    /// Why not everything could be judged or repaired.
    pub limits: Vec<String>,
    pub samples: Vec<Sample>,
    /// The differences that `--repair` can remove.
    #[serde(rename = "mendable")]
    pub repairable: u64,
    /// The differences that the job will remove by itself.
    #[serde(skip)]
    pub in_flight: u64,
}

#[derive(Debug, Serialize)]
pub struct Sample {
    pub kind: Kind,
    pub key: serde_json::Value,
    /// The columns that differ. Empty if the sink has the key more than once.
    pub columns: Vec<String>,
}

impl Comparison {
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.differing
    }

    /// Counts one key, and notes in `repairs` how to repair it.
    pub(super) fn count(&mut self, digests: &Digests, key: &[u8], verdict: Verdict, repairs: &mut Spool) -> Result<()> {
        let (kind, columns, repair) = match verdict {
            Verdict::Absent => return Ok(()),
            Verdict::Equal => {
                self.equal += 1;
                return Ok(());
            }
            Verdict::Unjudged => {
                self.unjudged += 1;
                return Ok(());
            }
            // After a repair, the job passes over an update whose row is missing. So such rows are written too.
            Verdict::Changing(repair) => {
                self.unjudged += 1;
                return repair.map_or(Ok(()), |repair| repairs.push(key, &repair.encode()));
            }
            Verdict::Wrong { kind, columns, repair, is_in_flight } => {
                self.in_flight += u64::from(is_in_flight);
                (kind, columns, repair)
            }
        };
        let count = match kind {
            Kind::Missing => &mut self.missing,
            Kind::Extra => &mut self.extra,
            Kind::Differing => &mut self.differing,
        };
        *count += 1;
        if *count <= MAX_SAMPLES_OF_A_KIND as u64 {
            let mut text = Vec::new();
            json_rows::write(&mut text, &digests.codec.decode([key].into_iter())?).map_err(Error::internal)?;
            let columns = columns.into_iter().map(|column| digests.columns.name(column).to_owned()).collect();
            self.samples.push(Sample { kind, key: serde_json::from_slice(&text).map_err(Error::internal)?, columns });
        }
        if let Some(repair) = repair {
            self.repairable += 1;
            repairs.push(key, &repair.encode())?;
        }
        Ok(())
    }
}
