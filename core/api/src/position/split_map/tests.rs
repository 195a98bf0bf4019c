use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
};

use super::{MAX_CHUNK_ENTRIES, SplitMap};
use crate::Split;

fn split(partition: u32) -> Split {
    Split { stream: "t".into(), partition }
}

#[test]
fn a_map_and_its_earlier_copy_behave_like_two_btree_maps() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut map = SplitMap::default();
    let mut model = BTreeMap::new();
    for round in 0..60 {
        let (earlier, earlier_model) = (map.clone(), model.clone());
        for step in 0..random.u32(..200) {
            let key = split(if round < 10 { round * 200 + step } else { random.u32(..3000) });
            let value = random.u8(..3);
            match random.u8(..5) {
                0 => assert_eq!(map.remove(&key), model.remove(&key)),
                1 => assert_eq!(map.entry(key.clone()).or_insert(value), model.entry(key).or_insert(value)),
                _ => assert_eq!(map.insert(key.clone(), value), model.insert(key, value)),
            }
        }
        if round % 20 == 19 {
            map.retain(|split, _| split.partition / 700 != 1);
            model.retain(|split, _| split.partition / 700 != 1);
            map.iter_mut().chain(&mut model).for_each(|(_, value)| *value += 1);
        }
        assert!(map.iter().eq(&model) && map.len() == model.len() && earlier.iter().eq(&earlier_model));
        assert!(map.clone().into_iter().eq(model.clone()));
        for _ in 0..20 {
            let first = random.u32(..3000);
            let [start, end] = [first, first + random.u32(..600)].map(split);
            assert_eq!(map.get(&start), model.get(&start));
            assert!(map.range(&start..=&end).rev().eq(model.range(&start..=&end).rev()));
            assert!(map.range(&start..&end).eq(model.range(&start..&end)));
            assert!(map.range(&end..).eq(model.range(&end..)));
        }
        let splits = BTreeSet::from_iter(model.keys().chain(earlier_model.keys()));
        let both = splits.into_iter().map(|split| (split, model.get(split), earlier_model.get(split)));
        assert!(map.differences(&earlier).eq(both.filter(|(_, now, before)| now != before)));
        assert_eq!(map == earlier, model == earlier_model);
    }
}

#[test]
fn a_change_to_a_copy_and_its_comparison_touch_only_the_entries_around_it() {
    struct Counted<'a>(&'a Cell<usize>);
    impl Clone for Counted<'_> {
        fn clone(&self) -> Self {
            Self(self.0).also_count()
        }
    }
    impl PartialEq for Counted<'_> {
        fn eq(&self, _: &Self) -> bool {
            Self(self.0).also_count();
            true
        }
    }
    impl Counted<'_> {
        fn also_count(self) -> Self {
            self.0.set(self.0.get() + 1);
            self
        }
    }
    let touched = Cell::new(0);
    let map = SplitMap::from_iter((0..20_000).map(|number| (split(2 * number), Counted(&touched))));
    let mut copy = map.clone();
    copy.insert(split(777), Counted(&touched));
    copy.remove(&split(30_000));
    assert_eq!(Vec::from_iter(copy.differences(&map).map(|(split, ..)| split.partition)), [777, 30_000]);
    assert!(touched.get() <= 4 * MAX_CHUNK_ENTRIES, "{}", touched.get());
}
