package scratch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

// WithRedis calls fn with a client of REDIS_URL or of a throwaway server, and then deletes the key.
func WithRedis(ctx context.Context, key string, fn func(*goredis.Client) error) (err error) {
	address := os.Getenv("REDIS_URL")
	if address == "" {
		var stop func()
		if address, stop, err = StartRedis(ctx); err != nil {
			return fmt.Errorf("REDIS_URL is not set, and no throwaway server starts: %w", err)
		}
		defer stop()
		fmt.Println("started a throwaway Redis; set REDIS_URL to use your own")
	}
	options, err := goredis.ParseURL(address)
	if err != nil {
		// The parser's error may quote the password.
		return errors.New("REDIS_URL: not a valid URL, such as redis://:password@host:6379/0")
	}
	client := goredis.NewClient(options)
	defer func() { err = errors.Join(err, client.Close()) }()
	if err := client.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("REDIS_URL: %w", err)
	}
	err = fn(client)
	return errors.Join(err, client.Del(context.WithoutCancel(ctx), key).Err())
}

// StartRedis starts a throwaway Redis.
func StartRedis(ctx context.Context) (address string, stop func(), err error) {
	path, err := localproc.Find("redis-server")
	if err != nil {
		return "", nil, err
	}
	port, err := localproc.FreePort()
	if err != nil {
		return "", nil, err
	}
	password := rand.Text()
	// Read from standard input, the password is not in the list of processes.
	config := "bind 127.0.0.1\nport " + strconv.Itoa(port) + "\nsave \"\"\ndbfilename " + rand.Text() + "\nrequirepass " + password + "\n"
	server, err := localproc.Start(localproc.Spec{Path: path, Args: []string{"-"}, Stdin: strings.NewReader(config)})
	if err != nil {
		return "", nil, err
	}
	if err := server.WaitUntil(ctx, func() bool { return localproc.Listening(port) }); err != nil {
		server.Stop()
		return "", nil, err
	}
	return "redis://:" + password + "@" + localproc.Addr(port), server.Stop, nil
}
