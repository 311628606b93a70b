#include "rig.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>

int rank, size, next, previous;
_Thread_local int step = 1;
_Thread_local MPI_Datatype ITEM = MPI_INT;

static struct {
    const char *name;
    void (*play)(const char *);
} scenes[64];
static int scene_count;
static const char *playing = "";
static _Thread_local char attempt[200];

void add_scene(const char *name, void (*play)(const char *)) {
    CHECK(scene_count < LENGTH(scenes));
    scenes[scene_count].name = name;
    scenes[scene_count++].play = play;
}

void trying(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(attempt, sizeof attempt, format, arguments);
    va_end(arguments);
}

void fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: rank %d, %s (%s): ", file, line, rank, playing, attempt);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    _exit(99);
}

void check_refusal(const char *file, int line, int class, const char *words, int code) {
    char text[MPI_MAX_ERROR_STRING];
    int found, len;
    MPI_Error_class(code, &found);
    MPI_Error_string(code, text, &len);
    if (found != class || !strstr(text, words)) fail(file, line, "no class %d with \"%s\": %s", class, words, text);
}

static const char *path_of(const char *name) {
    static _Thread_local char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("TESTBED_MARKS"), name);
    return path;
}

// The file's length counts its marks.
void mark(const char *name) {
    FILE *file = fopen(path_of(name), "a");
    CHECK(file && fputc('.', file) != EOF && fclose(file) == 0);
}

bool is_marked(const char *name) { return access(path_of(name), F_OK) == 0; }

void await(const char *name) {
    while (!is_marked(name)) usleep(1000);
}

struct worker {
    pthread_t thread;
    void (*work)(int);
    int number;
};

static void *run_worker(void *worker) {
    ((struct worker *)worker)->work(((struct worker *)worker)->number);
    return NULL;
}

void in_threads(int count, void (*work)(int)) {
    struct worker workers[count];
    for (int at = 0; at < count; at++) {
        workers[at] = (struct worker){.work = work, .number = at};
        CHECK(pthread_create(&workers[at].thread, NULL, run_worker, &workers[at]) == 0);
    }
    for (int at = 0; at < count; at++) pthread_join(workers[at].thread, NULL);
}

void use_step(int new_step) {
    if (ITEM != MPI_INT) MPI_Type_free(&ITEM);
    step = new_step, ITEM = MPI_INT;
    if (step == 1) return;
    MPI_Type_create_resized(MPI_INT, 0, step * sizeof(int), &ITEM);
    MPI_Type_commit(&ITEM);
}

int most_rows = 1 << 30;

SCENE(rows) { most_rows = atoi(argument); }

int bounded(int count) { return step > 1 && count > most_rows ? most_rows : count; }

// Items come from an arena, each lot with GUARD words on both sides.
enum { GUARD = 4, GAP = 0x5a5a5a5a };
static char *arena;
static size_t arena_len;
static atomic_size_t used;
static bool is_on_gpu;

// "host", a kind of GPU memory, or "mixed", in which only the even ranks are on a GPU.
SCENE(memory) {
    if (!strcmp(argument, "mixed")) argument = rank % 2 ? "host" : "device";
    is_on_gpu = strcmp(argument, "host");
    arena_len = is_on_gpu ? 16 << 20 : 512 << 20;
    arena = is_on_gpu ? gpu_allocate(argument, arena_len) : malloc(arena_len);
    CHECK(arena);
}

void release(void) { used = 0; }

static bool is_in_arena(const void *at) { return (const char *)at >= arena && (const char *)at < arena + arena_len; }

static void copy(void *to, const void *from, long words) {
    if (words == 0) return;
    if (is_on_gpu && (is_in_arena(to) || is_in_arena(from))) gpu_copy(to, from, words * sizeof(int));
    else memcpy(to, from, words * sizeof(int));
}

// The items with their gaps and guards. It frees the model.
static int *spread(int *model, long count, int guard) {
    int *all = malloc((count * step + 2 * guard) * sizeof(int) + 1);
    memset(all, GAP & 0xff, (count * step + 2 * guard) * sizeof(int));
    for (long at = 0; at < count; at++) all[guard + at * step] = model[at];
    free(model);
    return all;
}

int *place_items(int *model, long count) {
    size_t words = count * step + 2 * GUARD, len = (words + 3) / 4 * 16, start = atomic_fetch_add(&used, len);
    CHECK(start + len <= arena_len);
    int *all = spread(model, count, GUARD);
    copy(arena + start, all, words);
    free(all);
    return (int *)(arena + start) + GUARD;
}

void store(int *items, int *model, long count) {
    int *all = spread(model, count, 0);
    copy(items, all, count * step);
    free(all);
}

void compare(const char *file, int line, const int *items, int *model, long count) {
    int guard = is_in_arena(items) ? GUARD : 0;
    long words = count * step + 2 * guard;
    int *expected = spread(model, count, guard), *found = malloc(words * sizeof(int) + 1);
    copy(found, items - guard, words);
    for (long at = 0; at < words; at++)
        if (found[at] != expected[at])
            fail(file, line, "word %ld of %ld is %#x, not %#x", at - guard, count * step, found[at], expected[at]);
    free(expected), free(found);
}

int main(int count, char **arguments) {
    int provided;
    MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(provided == MPI_THREAD_MULTIPLE && size <= MOST_RANKS);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    scene_memory("host");
    for (int at = 1; at < count; at++) {
        char *argument = strdup(playing = arguments[at]), *name = strsep(&argument, ":");
        int scene = 0;
        while (scene < scene_count && strcmp(scenes[scene].name, name)) scene++;
        if (scene == scene_count) FAIL("there is no such scene");
        attempt[0] = 0;
        scenes[scene].play(argument ? argument : "");
        // Several scenes receive from any source, with any tag.
        MPI_Barrier(WORLD);
        use_step(1);
        release();
    }
    return MPI_Finalize();
}
