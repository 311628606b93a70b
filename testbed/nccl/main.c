// usage: client FILE SCENE...

#include <dlfcn.h>

#include "scenes.h"

#define SCENE(name) {#name, name}

uint64_t counter(const char *name) {
    uint64_t (*read)(const char *) = dlsym(RTLD_DEFAULT, "standin_counter");
    return read ? read(name) : 0;
}

static void counters(void) {
    printf("peer_kernels %lu\ncorrupted_copies %lu\n", counter("peer_kernels"), counter("corrupted_copies"));
}

static const struct {
    const char *name;
    void (*run)(void);
} SCENES[] = {
    SCENE(collectives), SCENE(messages), SCENE(graphs),       SCENE(arithmetic),
    SCENE(starts),      SCENE(splits),   SCENE(endings),      SCENE(without_blocking),
    SCENE(bad_calls),   SCENE(a_death),  SCENE(disagreement), SCENE(pairs_of_communicators),
    SCENE(a_stop),      SCENE(absences), SCENE(counters),     SCENE(symmetric_memory),
    SCENE(simulation),  SCENE(suspension), SCENE(parameters), SCENE(limits_on_blocks),
    SCENE(a_long_group), SCENE(first_use), SCENE(first_uses_in_a_group), SCENE(growths),
    SCENE(growths_by_one), SCENE(growths_without_blocking),
};

int main(int count, char **arguments) {
    CHECK(count > 2);
    setlinebuf(stdout);
    open_rig(arguments[1], 40 << 20);
    for (char **name = arguments + 2; *name; name++) {
        size_t at = 0;
        while (strcmp(SCENES[at].name, *name)) CHECK(++at < LENGTH(SCENES));
        SCENES[at].run();
        EACH(it) printf("rank %d passed %s\n", it->rank, *name);
    }
}
