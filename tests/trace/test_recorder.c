/* c10d's rules for the three counters, and the ring. */
#include "support/test.h"

#include "base/integer.h"
#include "trace/format.h"

typedef struct fixture {
    tsri_recorder recorder;
    tsri_trace_group world;
} fixture;

static const tsri_trace_collective reduction = {TSRI_TRACE_ALL_REDUCE, TSR_F32, TSR_F32, 4, 4};

static void open_fixture(fixture *f, int entries)
{
    assert_ok(tsri_recorder_init(&f->recorder, 0, 4, entries, 1));
    tsri_recorder_add_group(&f->recorder, 4, NULL, &f->world);
}

/* A word is "c" for a lone collective, or a batch: "[" and then s, r or c for each member. */
static tsri_ticket record(fixture *f, tsri_trace_group *group, const char *word)
{
    if (*word == 'c')
        return tsri_record_collective(&f->recorder, group, 7, 1, reduction);
    tsri_batch batch;
    tsri_batch_open(&f->recorder, group, 7, 1, &batch);
    for (; *word; word++) {
        if (*word == 's')
            tsri_batch_send(&batch, 1, 4, TSR_F32);
        else if (*word == 'r')
            tsri_batch_receive(&batch, 1, 4, TSR_F32);
        else if (*word == 'c')
            tsri_batch_collective(&batch, reduction);
    }
    return tsri_batch_close(&batch);
}

static struct rule {
    const char *name;
    const char *words[4];
    const char *counters; /* collective_seq_id, p2p_seq_id and op_id of each entry. */
} rules[] = {
    {"a collective takes a collective number", {"c", "c"}, "1,0,1 2,0,2"},
    {"a send takes a p2p number", {"[s]", "[s]"}, "0,1,1 0,1,1 0,2,2 0,2,2"},
    {"a receive takes a p2p number", {"[r]"}, "0,1,1 0,1,1"},
    {"a batch of transfers takes one p2p number", {"[srs]"}, "0,1,1 0,1,2 0,1,3 0,1,3"},
    {"grouped collectives take one number", {"[cc]", "c"}, "1,0,1 1,0,2 1,0,2 2,0,3"},
    {"transfers never raise collective_seq_id",
     {"c", "[sr]", "c"},
     "1,0,1 1,1,2 1,1,3 1,1,3 2,1,4"},
    {"an empty batch uses no number", {"c", "[]", "[s]"}, "1,0,1 1,1,2 1,1,2"},
};

static void check_rule(void **state)
{
    const struct rule *rule = *state;
    fixture f;
    open_fixture(&f, 0);
    for (const char *const *word = rule->words; *word; word++)
        record(&f, &f.world, *word);
    char counters[128] = "";
    for (int64_t id = 0; id < f.recorder.recorded; id++) {
        const tsri_trace_entry *entry = tsri_recorder_entry(&f.recorder, id);
        (void)snprintf(strchr(counters, 0), 40, "%s%d,%d,%d", id ? " " : "",
                       (int)entry->collective_seq_id, (int)entry->p2p_seq_id, (int)entry->op_id);
        assert_int_equal(entry->plan_hash, 7);
        assert_int_equal(entry->step, 1);
    }
    assert_string_equal(counters, rule->counters);
    tsri_recorder_finish(&f.recorder);
}

static void groups_count_apart_and_are_named_by_their_members(void **state)
{
    (void)state;
    fixture f;
    fixture other;
    tsri_trace_group groups[4];
    open_fixture(&f, 0);
    open_fixture(&other, 0);
    tsri_recorder_add_group(&f.recorder, 2, (const int[]){1, 0}, &groups[0]);
    tsri_recorder_add_group(&f.recorder, 2, (const int[]){0, 1}, &groups[1]);
    tsri_recorder_add_group(&other.recorder, 2, NULL, &groups[2]);
    tsri_recorder_add_group(&other.recorder, 4, (const int[]){0, 1, 2, 3}, &groups[3]);
    assert_int_equal(groups[1].name, groups[2].name);
    assert_int_not_equal(groups[0].name, groups[1].name);
    assert_int_equal(groups[3].name, f.world.name);

    record(&f, &f.world, "c");
    assert_int_equal(record(&f, &groups[0], "c").collective_seq_id, 1);
    assert_int_equal(record(&f, &f.world, "c").collective_seq_id, 2);
    tsri_recorder_finish(&f.recorder);
    tsri_recorder_finish(&other.recorder);
}

static void a_batch_carries_its_state_in_its_last_entry(void **state)
{
    (void)state;
    fixture f;
    open_fixture(&f, 0);
    tsri_ticket empty = record(&f, &f.world, "[]");
    tsri_record_completed(&f.recorder, &empty);
    tsri_ticket ticket = record(&f, &f.world, "[cc]");
    assert_true(f.world.last_enqueued == 1 && f.world.last_started == -1);
    tsri_record_completed(&f.recorder, &ticket);
    assert_true(f.world.last_started == 1 && f.world.last_completed == 1);
    assert_false(f.recorder.ring[0].completed || f.recorder.ring[1].started);
    assert_true(f.recorder.ring[2].started && f.recorder.ring[2].completed);
    tsri_recorder_finish(&f.recorder);
}

static void a_ticket_outlives_its_entry(void **state)
{
    (void)state;
    fixture f;
    open_fixture(&f, 3);
    tsri_ticket dropped = record(&f, &f.world, "c");
    tsri_ticket oldest = record(&f, &f.world, "c");
    record(&f, &f.world, "[s]");
    tsri_record_completed(&f.recorder, &dropped);
    assert_int_equal(f.world.last_completed, 1);
    assert_false(f.recorder.ring[0].completed);
    tsri_record_completed(&f.recorder, &oldest);
    assert_true(f.recorder.ring[1].completed);

    tsri_ticket longer_than_the_ring = record(&f, &f.world, "[sssrsss]");
    tsri_record_completed(&f.recorder, &longer_than_the_ring);
    assert_true(tsri_recorder_entry(&f.recorder, f.recorder.recorded - 1)->completed);
    assert_true(f.recorder.pairs[1].sends == 7 && f.recorder.pairs[1].receives == 1);
    tsri_recorder_finish(&f.recorder);
}

static void a_failure_is_not_replaced_by_its_consequence(void **state)
{
    (void)state;
    fixture f;
    open_fixture(&f, 0);
    tsri_record_failure(&f.recorder, TSR_ERR_TIMEOUT, "first", 1, (const int[]){3});
    tsri_record_failure(&f.recorder, TSR_ERR_PEER, "second", 0, NULL);
    assert_string_equal(f.recorder.failure.message, "first");
    record(&f, &f.world, "c");
    tsri_record_failure(&f.recorder, TSR_ERR_PEER, "third", 100, (const int[100]){0});
    assert_string_equal(f.recorder.failure.message, "third");
    assert_int_equal(f.recorder.failure.awaited_count, TSRI_TRACE_MAX_AWAITED);
    tsri_recorder_finish(&f.recorder);
    assert_refused(tsri_recorder_init(&f.recorder, 0, 1, -1, 1), TSR_ERR_INVALID, "is -1");
}

int main(void)
{
    struct CMUnitTest tests[4 + TSRI_COUNT(rules)] = {
        cmocka_unit_test(groups_count_apart_and_are_named_by_their_members),
        cmocka_unit_test(a_batch_carries_its_state_in_its_last_entry),
        cmocka_unit_test(a_ticket_outlives_its_entry),
        cmocka_unit_test(a_failure_is_not_replaced_by_its_consequence),
    };
    for (size_t i = 0; i < TSRI_COUNT(rules); i++)
        tests[4 + i] = (struct CMUnitTest){rules[i].name, check_rule, NULL, NULL, &rules[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
