//! SQL expressions over one row, with Flink SQL's names and meaning.
