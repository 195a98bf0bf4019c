//! Who may have writes under way to a table, so that a successor can [evict](anabranch_client_kudu::WriterEpoch) them.

use anabranch_client_kudu::WriterEpoch;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Seats(Vec<Seat>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Seat {
    name: String,
    /// The splits that its writer had. `None` stands for all.
    part: Option<Vec<String>>,
}

impl Seat {
    fn overlaps(&self, part: Option<&[String]>) -> bool {
        self.part.as_ref().zip(part).is_none_or(|(own, part)| own.iter().any(|split| part.contains(split)))
    }
}

impl Seats {
    /// The seat of the last writer that had just these splits, or else a new one. Also says whether it is new.
    pub(crate) fn take(&mut self, part: Option<&[String]>) -> (String, bool) {
        if let Some(seat) = self.0.iter().find(|seat| seat.part.as_deref() == part) {
            return (seat.name.clone(), false);
        }
        let name = WriterEpoch::new_client_id();
        self.0.push(Seat { name: name.clone(), part: part.map(Vec::from) });
        (name, true)
    }

    /// The other seats from which any of these splits were written.
    pub(crate) fn rivals(&self, part: Option<&[String]>) -> Vec<String> {
        let rivals = self.0.iter().filter(|seat| seat.overlaps(part) && seat.part.as_deref() != part);
        rivals.map(|seat| seat.name.clone()).collect()
    }

    pub(crate) fn forget(&mut self, evicted: &[String]) {
        self.0.retain(|seat| !evicted.contains(&seat.name));
    }

    /// Adds what the worker that has the splits `part` knows.
    pub(crate) fn merge(&mut self, ours: &Self, part: &[String]) {
        self.0.retain(|seat| !seat.overlaps(Some(part)));
        self.0.extend(ours.0.iter().filter(|seat| seat.overlaps(Some(part))).cloned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_worker_that_gets_a_split_of_another_evicts_it_and_no_bystander() {
        let part = |splits: &str| splits.split(' ').map(String::from).collect::<Vec<_>>();
        let mut stored = Seats::default();
        let mut join = |splits: &str, lives_to_evict: bool| {
            let (mut ours, part) = (stored.clone(), part(splits));
            let (name, _) = ours.take(Some(&part));
            let rivals = ours.rivals(Some(&part));
            ours.forget(if lives_to_evict { &rivals } else { &[] });
            stored.merge(&ours, &part);
            (name, rivals)
        };
        let ((frozen, _), (bystander, _)) = (join("0 1", true), join("2", true));
        let (killed, rivals) = join("0", false);
        assert_eq!(rivals, [frozen.as_str()]);
        let (successor, rivals) = join("1", true);
        assert_eq!(rivals, [frozen]);
        assert_eq!(join("0", true), (killed.clone(), Vec::new()));
        assert_eq!(stored.rivals(None), [bystander, successor, killed]);
    }
}
