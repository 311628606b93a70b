/* Preloaded under mpi4py's suite. With its own code for a function that a library lacks, mpi4py skips
 * what needs a file, and runs the rest of those tests. */

int MPI_File_open(void) { return -1431655766; }
