//! Java's date patterns, such as `yyyy-MM-dd`.
