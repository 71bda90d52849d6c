#include "base/output_file.h"
#include "support/test.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static struct error error;

static int enter_empty_folder(void **folder)
{
    *folder = strdup("/tmp/unspool-test-XXXXXX");
    return !*folder || !mkdtemp(*folder) || chdir(*folder) != 0;
}

/* Fails if a test has left any other file. */
static int remove_folder(void **folder)
{
    AUTO_FREE char *path = *folder;
    unlink("out");
    unlink("link");
    return rmdir(path);
}

static bool write_text(struct output_file *file, const char *path, const char *text)
{
    AUTO(buffer_free) struct buffer buffer = {0};
    buffer_add_text(&buffer, text);
    return output_file_open(file, path, &error) && output_file_drain(file, &buffer, &error);
}

static bool save(const char *path, const char *text)
{
    AUTO(output_file_close) struct output_file file = {0};
    return write_text(&file, path, text) && output_file_commit(&file, &error);
}

static void assert_gives(int descriptor, const char *expected)
{
    char text[64] = "";
    assert_true(read(descriptor, text, sizeof text - 1) >= 0);
    assert_string_equal(text, expected);
    close(descriptor);
}

TEST(appears_only_when_committed)
{
    AUTO(output_file_close) struct output_file file = {0};
    assert_true(write_text(&file, "out", "new"));
    assert_int_not_equal(access("out", F_OK), 0);
    assert_true(output_file_commit(&file, &error));
    assert_gives(open("out", O_RDONLY), "new");
}

TEST(replaces_through_a_link_and_keeps_the_mode)
{
    struct stat status;
    assert_int_equal(symlink("out", "link"), 0);
    assert_true(save("link", "old"));
    chmod("out", 0640);
    assert_true(save("link", "new"));
    assert_gives(open("out", O_RDONLY), "new");
    assert_int_equal(stat("out", &status), 0);
    assert_int_equal(status.st_mode & ACCESSPERMS, 0640);
}

TEST(a_killed_writer_leaves_the_old_file)
{
    int status;
    assert_true(save("out", "old"));
    if (fork() == 0)
        _exit(write_text(&(struct output_file){0}, "out", "new") ? raise(SIGKILL) : 1);
    wait(&status);
    assert_true(WIFSIGNALED(status));
    assert_gives(open("out", O_RDONLY), "old");
}

TEST(a_failed_write_leaves_the_old_file)
{
    struct rlimit usual;
    assert_true(save("out", "old"));
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max});
    bool saved = save("out", "more than fits");
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_false(saved);
    assert_string_equal(error.message, "cannot write out: File too large");
    assert_gives(open("out", O_RDONLY), "old");
}

TEST(a_fifo_is_written_directly)
{
    assert_int_equal(mkfifo("out", 0600), 0);
    int reader = open("out", O_RDONLY | O_NONBLOCK);
    assert_true(save("out", "new"));
    assert_gives(reader, "new");
}

TEST(an_open_descriptor_is_appended_to)
{
    char path[32];
    assert_true(save("out", "old "));
    int descriptor = open("out", O_RDWR);
    snprintf(path, sizeof path, "/dev/fd/%d", descriptor);
    assert_true(save(path, "new"));
    assert_gives(descriptor, "old new");
}

TEST(a_bad_path_fails_before_any_work)
{
    struct output_file file;
    assert_false(output_file_open(&file, "absent/out", &error));
    assert_string_equal(error.message, "cannot write absent/out: No such file or directory");
    assert_false(output_file_open(&file, ".", &error));
    assert_string_equal(error.message, "cannot write .: Is a directory");
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_empty_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(appears_only_when_committed),         IN_FOLDER(replaces_through_a_link_and_keeps_the_mode),
        IN_FOLDER(a_killed_writer_leaves_the_old_file), IN_FOLDER(a_failed_write_leaves_the_old_file),
        IN_FOLDER(a_fifo_is_written_directly),          IN_FOLDER(an_open_descriptor_is_appended_to),
        IN_FOLDER(a_bad_path_fails_before_any_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
