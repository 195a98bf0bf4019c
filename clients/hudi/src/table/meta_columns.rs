//! Fills in the five columns that Hudi puts in front of every row.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, builder::StringBuilder};

/// The values of the meta columns that the rows of one file share.
pub struct MetaColumns<'a> {
    pub instant: &'a str,
    /// Makes sequence numbers unique within the commit.
    pub task: usize,
    pub partition: &'a str,
    /// The name of a base file. For a log it is the bare file id.
    pub file_name: &'a str,
}

impl MetaColumns<'_> {
    /// The meta columns of the rows with these record keys, which follow `rows_before` others in their file.
    pub fn for_rows(&self, keys: ArrayRef, rows_before: usize) -> Vec<ArrayRef> {
        let count = keys.len();
        let repeated = |text| Arc::new(StringArray::new_repeated(text, count)) as ArrayRef;
        let numbers = self.sequence_numbers(rows_before, count);
        vec![repeated(self.instant), numbers, keys, repeated(self.partition), repeated(self.file_name)]
    }

    fn sequence_numbers(&self, first: usize, count: usize) -> ArrayRef {
        let mut text = format!("{}_{}_", self.instant, self.task);
        let prefix = text.len();
        let mut numbers = StringBuilder::with_capacity(count, count * (text.len() + 6));
        for number in first..first + count {
            text.truncate(prefix);
            text.push_str(itoa::Buffer::new().format(number));
            numbers.append_value(&text);
        }
        Arc::new(numbers.finish())
    }
}
