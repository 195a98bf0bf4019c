mod faults;
mod pgoutput;

use crate::{Lsn, quote_identifier, quote_literal};

#[test]
fn a_position_reads_and_prints_as_the_server_writes_it() {
    for (text, offset) in [("0/16B3748", 0x16B_3748), ("1A/0", 0x1A << 32), ("FFFFFFFF/FFFFFFFF", u64::MAX)] {
        assert_eq!(text.parse::<Lsn>().unwrap(), Lsn(offset));
        assert_eq!(Lsn(offset).to_string(), text);
    }
    for text in ["", "16B3748", "0/", "0/1/2", "0/100000000", "G/0"] {
        assert!(text.parse::<Lsn>().is_err(), "{text}");
    }
}

#[test]
fn quotes_cannot_be_left_from_within() {
    assert_eq!(quote_identifier(r#"a"; DROP"#), r#""a""; DROP""#);
    assert_eq!(quote_literal("it's"), "'it''s'");
    assert_eq!(quote_literal(r"\'").trim(), r"E'\\'''");
}
