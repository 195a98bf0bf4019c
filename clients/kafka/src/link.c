/* Lends librdkafka's connections to link.rs, which describes each function. The public interface has no such calls. */

#include <stdbool.h>

#include "rdkafka_int.h"

#include "rdkafka_broker.h"
#include "rdkafka_metadata.h"
#include "rdkafka_topic.h"

void anabranch_kafka_deliver(void *recipient, rd_kafka_buf_t *response, const void *body, size_t length);
void anabranch_kafka_note_leader(void *leaders, const char *topic, const int64_t topic_id[2], int error,
                                 int32_t partition, int32_t broker, int32_t epoch);

/* The caller must release the result. If there is no connection yet, this asks for one and returns NULL. */
static rd_kafka_broker_t *connected_broker(rd_kafka_t *client, int32_t id) {
    rd_kafka_rdlock(client);
    rd_kafka_broker_t *broker = rd_kafka_broker_find_by_nodeid0(client, id, RD_KAFKA_BROKER_STATE_UP, rd_true);
    rd_kafka_rdunlock(client);
    return broker;
}

bool anabranch_kafka_fetch_version(rd_kafka_t *client, int32_t id, int16_t newest, int16_t *version) {
    rd_kafka_broker_t *broker = connected_broker(client, id);
    if (!broker) return false;
    *version = rd_kafka_broker_ApiVersion_supported(broker, RD_KAFKAP_Fetch, 0, newest, NULL);
    rd_kafka_broker_destroy(broker);
    return true;
}

/* librdkafka calls this exactly once for each request, also when the client is closed. */
static void on_reply(rd_kafka_t *client, rd_kafka_broker_t *broker, rd_kafka_resp_err_t error,
                     rd_kafka_buf_t *response, rd_kafka_buf_t *request, void *recipient) {
    if (error || !response) {
        anabranch_kafka_deliver(recipient, NULL, NULL, 0);
        return;
    }
    /* The client cannot close while a buffer refers to one of its brokers, and this buffer may outlive it. */
    rd_kafka_broker_destroy(response->rkbuf_rkb);
    response->rkbuf_rkb = NULL;
    rd_kafka_buf_keep(response);
    /* A body is received into one allocation. */
    const void *body = NULL;
    size_t length = rd_slice_reader(&response->rkbuf_reader, &body);
    anabranch_kafka_deliver(recipient, response, body, length);
}

void anabranch_kafka_fetch(rd_kafka_t *client, int32_t id, int16_t version, bool is_flexible, const void *body,
                           size_t length, int wait_ms, void *recipient) {
    rd_kafka_broker_t *broker = connected_broker(client, id);
    if (!broker) {
        anabranch_kafka_deliver(recipient, NULL, NULL, 0);
        return;
    }
    rd_kafka_buf_t *request = rd_kafka_buf_new_flexver_request(broker, RD_KAFKAP_Fetch, 1, length, is_flexible);
    rd_kafka_buf_write(request, body, length);
    rd_kafka_buf_ApiVersion_set(request, version, 0);
    rd_kafka_buf_set_timeout(request, client->rk_conf.socket_timeout_ms + wait_ms, 0);
    /* Other requests then prefer a connection that is not waiting for messages. */
    request->rkbuf_flags |= RD_KAFKA_OP_F_BLOCKING;
    request->rkbuf_max_retries = RD_KAFKA_REQUEST_NO_RETRIES;
    rd_kafka_broker_buf_enq_replyq(broker, request, RD_KAFKA_NO_REPLYQ, on_reply, recipient);
    rd_kafka_broker_destroy(broker);
}

void anabranch_kafka_release(rd_kafka_buf_t *response) {
    rd_kafka_buf_destroy(response);
}

int anabranch_kafka_leaders(rd_kafka_t *client, const char *only_topic, int timeout_ms, void *leaders) {
    rd_kafka_topic_t *handle = only_topic ? rd_kafka_topic_new(client, only_topic, NULL) : NULL;
    const rd_kafka_metadata_t *metadata;
    rd_kafka_resp_err_t error = rd_kafka_metadata(client, !handle, handle, &metadata, timeout_ms);
    if (handle) rd_kafka_topic_destroy(handle);
    if (error) return error;
    for (int t = 0; t < metadata->topic_cnt; t++) {
        const rd_kafka_metadata_topic_t *topic = &metadata->topics[t];
        const rd_kafka_metadata_topic_internal_t *more = &rd_kafka_metadata_get_internal(metadata)->topics[t];
        const int64_t id[2] = {more->topic_id.most_significant_bits, more->topic_id.least_significant_bits};
        if (!topic->topic) continue;
        anabranch_kafka_note_leader(leaders, topic->topic, id, topic->err, -1, -1, -1);
        for (int p = 0; p < topic->partition_cnt; p++) {
            /* Both lists are sorted by partition. */
            anabranch_kafka_note_leader(leaders, topic->topic, id, topic->err, topic->partitions[p].id,
                                        topic->partitions[p].leader, more->partitions[p].leader_epoch);
        }
    }
    rd_kafka_metadata_destroy(metadata);
    return 0;
}
