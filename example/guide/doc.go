// Package guide holds, as examples that run, the code of the manual's pages on
// handlers, topics, sessions, scheduling and requests.
package guide
