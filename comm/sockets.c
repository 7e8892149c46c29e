/* Ranks on one machine, each with a socket to every other. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/grow.h"
#include "comm/link.h"

typedef struct {
    Link link;
    int socket[MAX_RANKS];
} Sockets;

static Status move_some(int socket, Message *message) {
    const ssize_t moved =
        message->send ? send(socket, message->data, message->bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                      : recv(socket, message->data, message->bytes, MSG_DONTWAIT);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return STATUS_OK;
    if (moved == 0 || (moved < 0 && (errno == EPIPE || errno == ECONNRESET)))
        return fail(STATUS_DEVICE, "rank %d has gone", message->peer);
    if (moved < 0) return fail(STATUS_DEVICE, "cannot reach rank %d: %m", message->peer);
    message->data = (char *)message->data + moved;
    message->bytes -= (size_t)moved;
    return STATUS_OK;
}

static Status advance(Link *link, Message *messages, int n) {
    bool busy[2][MAX_RANKS] = {0}; /* a stream carries one message at a time each way */
    for (Message *message = messages; message < messages + n; message++) {
        if (!message->bytes || busy[message->send][message->peer]) continue;
        TRY(move_some(((Sockets *)link)->socket[message->peer], message));
        busy[message->send][message->peer] = message->bytes > 0;
    }
    return STATUS_OK;
}

static void close_link(Link *link, bool together) {
    (void)together;
    free(link);
}

Status link_sockets(Link **link, int rank, int count, const int *sockets) {
    if (count > MAX_RANKS || rank < 0 || rank >= count || !sockets)
        return fail(STATUS_USAGE, "rank %d of %d: give a socket for each of up to %d ranks", rank,
                    count, MAX_RANKS);
    for (int peer = 0; peer < count; peer++)
        if (peer != rank && sockets[peer] < 0)
            return fail(STATUS_USAGE, "the socket to rank %d is %d", peer, sockets[peer]);
    Sockets *own = NULL;
    TRY(NEW(own, 1));
    own->link = (Link){rank, count, NULL, advance, close_link};
    memcpy(own->socket, sockets, (size_t)count * sizeof *sockets);
    *link = &own->link;
    return STATUS_OK;
}
