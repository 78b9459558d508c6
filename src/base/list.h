/* A circular, doubly linked list. Each item embeds a link, and the head is a link on its own. */
#pragma once

#include "base/util.h"

struct list {
    struct list *next, *previous;
};

#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline void list_init(struct list *list)
{
    list->next = list->previous = list;
}

/* Given the link of an item in place of a head, this tells whether the item is in no list. */
static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline void list_append(struct list *head, struct list *link)
{
    *link = (struct list){.next = head, .previous = head->previous};
    head->previous->next = link;
    head->previous = link;
}

static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Removes and returns the first link of a list that is not empty. */
static inline struct list *list_pop(struct list *head)
{
    struct list *link = head->next;

    assert(link != head);
    head->next = link->next;
    link->next->previous = head;
    list_init(link);
    return link;
}
