//! The codecs. Each encoding is a file that implements [`Codec`] and [`Reader`](crate::decoder::Reader).

mod avro;
mod canal;
mod canal_schema;
mod connect_json;
mod debezium;
mod maxwell;
mod protobuf;
mod text_fields;
mod written_number;

use self::connect_json::ConnectJson;
pub use self::{text_fields::TextFields, written_number::DecimalMarks};
use crate::{Format, decoder::NewReader, decoding::Codec, format::Encoding};

/// The code that reads a format. This is the only place that knows every codec.
pub(crate) fn of(format: Format) -> (&'static dyn Codec, NewReader) {
    match format.encoding {
        Encoding::ConnectJson if format.has_events() => (&ConnectJson::EVENTS, || Box::new(ConnectJson::EVENTS)),
        Encoding::ConnectJson => (&ConnectJson::ROWS, || Box::new(ConnectJson::ROWS)),
        Encoding::Avro => (&avro::Avro, || Box::new(avro::AvroReader::default())),
        Encoding::Protobuf => (&protobuf::Protobuf, || Box::new(protobuf::ProtobufReader::default())),
        Encoding::Canal => (&canal::Canal, || Box::new(canal::decode)),
        Encoding::Maxwell => (&maxwell::Maxwell, || Box::new(maxwell::decode)),
        Encoding::TextFields => (&text_fields::Fields, || Box::new(text_fields::decode)),
    }
}
