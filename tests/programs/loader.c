/* Loads, calls and unloads each library among its arguments, and prints the function's address. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        if (!library)
            return 1;
        int (*compute)(int) = (int (*)(int))dlsym(library, "compute");
        printf("%d %p\n", compute(0), (void *)compute);
        dlclose(library);
    }
    return 0;
}
