// A kernel's threads, as coroutines that take turns in a random order wherever one touches memory or waits.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <random>
#include <vector>

struct Launch {
    unsigned blocks, threads;
    std::function<void()> body;
};

struct Grid;
inline thread_local Grid *grid;

struct Grid {
    struct Meeting {
        unsigned arrived, held;
        unsigned long long shared;
    };
    enum { STACK = 256 << 10 };

    const Launch &launch;
    std::vector<ucontext_t> threads;
    std::vector<unsigned> live;
    // One for each block.
    std::vector<Meeting> meetings;
    ucontext_t scheduler;
    unsigned current = 0;
    std::minstd_rand random{std::random_device()()};

    explicit Grid(const Launch &launch) : launch(launch), threads(launch.blocks * launch.threads), meetings(launch.blocks) {}

    static void begin() {
        grid->launch.body();
        grid->live.erase(std::find(grid->live.begin(), grid->live.end(), grid->current));
    }

    void run() {
        std::unique_ptr<char[]> stacks(new char[threads.size() * STACK]);
        for (ucontext_t &thread : threads) {
            getcontext(&thread);
            thread.uc_stack.ss_sp = &stacks[live.size() * STACK], thread.uc_stack.ss_size = STACK, thread.uc_link = &scheduler;
            makecontext(&thread, begin, 0);
            live.push_back(live.size());
        }
        for (grid = this; !live.empty();) swapcontext(&scheduler, &threads[current = live[random() % live.size()]]);
    }

    void yield() { swapcontext(&threads[current], &scheduler); }
    Meeting &meeting() { return meetings[current / launch.threads]; }
};

inline bool let_others_run() {
    if (grid->live.size() > 1 && grid->random() % 4 == 0) grid->yield();
    return grid->random() % grid->live.size() == 0;
}

struct StandinBlock {
    static unsigned index() { return grid->current % count(); }
    static unsigned count() { return grid->launch.threads; }

    static void meet() {
        Grid::Meeting &meeting = grid->meeting();
        unsigned number = meeting.held;
        if (++meeting.arrived == count()) meeting.arrived = 0, meeting.held++;
        while (meeting.held == number) grid->yield();
    }

    static unsigned share(unsigned value, unsigned) {
        if (index() == 0) grid->meeting().shared = value;
        meet();
        value = grid->meeting().shared;
        meet();
        return value;
    }
};
