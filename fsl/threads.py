"""What OpenMP has to be told before torch is imported."""

THREAD_ENVIRONMENT = {
    # At the default, threads that wait for one without a core hold theirs for milliseconds, and
    # training is many times slower on a machine that has other work. At 0, it is a tenth slower
    # on one that has none.
    "GOMP_SPINCOUNT": "300",
}
