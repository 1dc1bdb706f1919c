/* Dumps each scenario into a directory of its name, for the tests that are scripts. */
#include "support/directory.h"
#include "trace/scenarios.h"

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 2 && i < scenario_count; i++) {
        if (scenario_dump(&scenarios[i], 0, test_join(argv[1], scenarios[i].name).text) != TSR_OK) {
            (void)fprintf(stderr, "%s\n", tsr_last_error());
            return 1;
        }
    }
    return argc != 2;
}
