/* A small language with integer variables, arrays, conditions and loops: an ordinary program to measure
 * coverage on. It runs each argument as a script. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum kind { NUMBER, VARIABLE, ELEMENT, UNARY, BINARY, ASSIGN, PRINT, IF, WHILE, SORT, BLOCK };
enum { CELLS = 64 };

struct node {
    enum kind kind;
    long value;
    struct node *left, *right, *other, *next;
};

static const char *input;
static long variables[26], cells[CELLS];

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "error: %s\n", why);
    exit(1);
}

static int peek(void)
{
    while (isspace((unsigned char)*input))
        input++;
    return (unsigned char)*input;
}

static int accept(const char *word)
{
    size_t length = strlen(word);
    peek();
    if (strncmp(input, word, length) != 0)
        return 0;
    input += length;
    return 1;
}

static void expect(const char *word)
{
    if (!accept(word))
        fail(word);
}

static struct node *make(enum kind kind, long value, struct node *left, struct node *right)
{
    struct node *node = calloc(1, sizeof *node);
    if (!node)
        fail("out of memory");
    node->kind = kind;
    node->value = value;
    node->left = left;
    node->right = right;
    return node;
}

static void release(struct node *node)
{
    while (node) {
        struct node *next = node->next;
        release(node->left);
        release(node->right);
        release(node->other);
        free(node);
        node = next;
    }
}

static struct node *parse_expression(int floor);

static struct node *parse_primary(void)
{
    int first = peek();
    if (isdigit(first)) {
        long value = 0;
        while (isdigit((unsigned char)*input))
            value = value * 10 + (*input++ - '0');
        return make(NUMBER, value, NULL, NULL);
    }
    if (islower(first))
        return make(VARIABLE, *input++ - 'a', NULL, NULL);
    if (first == '-' || first == '!') {
        input++;
        return make(UNARY, first, parse_primary(), NULL);
    }
    if (accept("[")) {
        struct node *index = parse_expression(1);
        expect("]");
        return make(ELEMENT, 0, index, NULL);
    }
    expect("(");
    struct node *inner = parse_expression(1);
    expect(")");
    return inner;
}

static int precedence(int symbol)
{
    switch (symbol) {
    case '|':
    case '&': return 1;
    case '<':
    case '>':
    case '~': return 2;
    case '+':
    case '-': return 3;
    case '*':
    case '/':
    case '%': return 4;
    default: return 0;
    }
}

static struct node *parse_expression(int floor)
{
    struct node *left = parse_primary();
    while (precedence(peek()) >= floor) {
        int symbol = (unsigned char)*input++;
        left = make(BINARY, symbol, left, parse_expression(precedence(symbol) + 1));
    }
    return left;
}

static struct node *parse_statement(void);

static struct node *parse_block(void)
{
    struct node *block = make(BLOCK, 0, NULL, NULL), **tail = &block->left;
    while (peek() && peek() != '}') {
        *tail = parse_statement();
        tail = &(*tail)->next;
    }
    return block;
}

static struct node *parse_statement(void)
{
    struct node *node;
    if (accept("{")) {
        node = parse_block();
        expect("}");
        return node;
    }
    if (accept("IF")) {
        node = make(IF, 0, parse_primary(), NULL);
        node->right = parse_statement();
        if (accept("ELSE"))
            node->other = parse_statement();
        return node;
    }
    if (accept("WHILE")) {
        node = make(WHILE, 0, parse_primary(), NULL);
        node->right = parse_statement();
        return node;
    }
    if (accept("PRINT")) {
        node = make(PRINT, 0, parse_expression(1), NULL);
    } else if (accept("SORT")) {
        node = make(SORT, 0, parse_expression(1), NULL);
    } else {
        node = make(ASSIGN, 0, parse_primary(), NULL);
        expect("=");
        node->right = parse_expression(1);
    }
    expect(";");
    return node;
}

static long evaluate(const struct node *node);

static long *locate(const struct node *node)
{
    if (node->kind == VARIABLE)
        return &variables[node->value];
    if (node->kind != ELEMENT)
        fail("no place to store in");
    long index = evaluate(node->left);
    if (index < 0 || index >= CELLS)
        fail("index out of range");
    return &cells[index];
}

static long combine(long symbol, long a, long b)
{
    if (symbol == '/' || symbol == '%') {
        if (b == 0)
            fail("division by zero");
        return symbol == '/' ? a / b : a % b;
    }
    switch (symbol) {
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    case '<': return a < b;
    case '>': return a > b;
    case '~': return a == b;
    case '&': return a && b;
    default: return a || b;
    }
}

static long evaluate(const struct node *node)
{
    if (node->kind == NUMBER)
        return node->value;
    if (node->kind == UNARY) {
        long operand = evaluate(node->left);
        return node->value == '-' ? -operand : !operand;
    }
    if (node->kind == BINARY) {
        long a = evaluate(node->left);
        return combine(node->value, a, evaluate(node->right));
    }
    return *locate(node);
}

static void sort_cells(long count)
{
    for (long i = 1; i < count && i < CELLS; i++) {
        long moving = cells[i], at = i;
        for (; at > 0 && cells[at - 1] > moving; at--)
            cells[at] = cells[at - 1];
        cells[at] = moving;
    }
}

static void execute(const struct node *node)
{
    for (; node; node = node->next) {
        if (node->kind == ASSIGN) {
            *locate(node->left) = evaluate(node->right);
        } else if (node->kind == PRINT) {
            printf("%ld\n", evaluate(node->left));
        } else if (node->kind == IF) {
            execute(evaluate(node->left) ? node->right : node->other);
        } else if (node->kind == WHILE) {
            while (evaluate(node->left))
                execute(node->right);
        } else if (node->kind == SORT) {
            sort_cells(evaluate(node->left));
        } else {
            execute(node->left);
        }
    }
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        input = argv[i];
        struct node *script = parse_block();
        if (peek())
            fail("text after the end");
        execute(script);
        release(script);
    }
    return 0;
}
