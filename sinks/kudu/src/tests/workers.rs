//! The record that several workers share.

use crate::checkpoint::ClientIds;

#[test]
fn each_worker_that_gets_a_split_of_another_fences_it_and_no_bystander() {
    let part = |splits: &str| splits.split(' ').map(String::from).collect::<Vec<_>>();
    let mut stored = ClientIds::default();
    let mut join = |splits: &str, lives_to_fence: bool| {
        let mut ours = stored.clone();
        let part = part(splits);
        let (name, _) = ours.take(Some(&part));
        let predecessors = ours.predecessors(Some(&part));
        ours.forget(if lives_to_fence { &predecessors } else { &[] });
        stored.merge(&ours, &part);
        (name, predecessors)
    };
    let (frozen, _) = join("0 1", true);
    let (bystander, _) = join("2", true);
    let (killed, predecessors) = join("0", false);
    assert_eq!(predecessors, [frozen.as_str()]);
    let (successor, predecessors) = join("1", true);
    assert_eq!(predecessors, [frozen]);
    assert_eq!(join("0", true), (killed.clone(), Vec::new()));
    assert_eq!(stored.predecessors(None), [bystander, successor, killed]);
}
