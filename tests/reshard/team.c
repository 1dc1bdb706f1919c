#include "reshard/team.h"

#include <stdlib.h>

#include "support/test.h"

int team_run_tests(size_t count, const team_setup *setups, void (*test)(void **state))
{
    int failures = 0;
    cmocka_set_test_filter(getenv("TESSERA_TEST_SCENARIO"));
    for (const team_setup *setup = setups; setup < setups + count; setup++) {
        team_test states[TRIAL_SCENARIOS];
        struct CMUnitTest tests[TRIAL_SCENARIOS];
        for (int i = 0; i < TRIAL_SCENARIOS; i++) {
            states[i] = (team_test){setup, &trial_scenarios[i]};
            tests[i] = (struct CMUnitTest){
                .name = trial_scenarios[i].name, .test_func = test, .initial_state = &states[i]};
        }
        print_message("%s\n", setup->name);
        failures += cmocka_run_group_tests_name(setup->name, tests, NULL, NULL);
    }
    return failures;
}

tsr_context_opts team_opts(const team_test *test)
{
    tsr_context_opts opts = test->setup->opts;
    opts.struct_size = sizeof opts;
    opts.timeout_seconds = 60;
    opts.plan_cache_size = 3;
    return opts;
}

tsr_status team_run_rank(const team_test *test, tsr_context *context, const oracle_link *link)
{
    const team_setup *setup = test->setup;
    trial_rank rank = {context, setup->memory ? setup->memory : &trial_host_memory, NULL, link};
    tsr_status status = setup->open ? setup->open(&rank) : TSR_OK;
    if (status != TSR_OK)
        return status;
    status = test->scenario->run(&rank);
    if (setup->close)
        setup->close(&rank);
    return status;
}
