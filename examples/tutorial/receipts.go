package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/pgoutbox/pgoutbox"
)

// sendReceipts has the outbox write a receipt into dir for each order that is placed.
func sendReceipts(outbox *pgoutbox.Client, dir string) {
	ordersPlaced.Handle(outbox, func(_ context.Context, order Order, _ *pgoutbox.Message) error {
		file := filepath.Join(dir, fmt.Sprintf("%d.txt", order.ID))
		text := fmt.Sprintf("Thank you, %s, for ordering a %s.\n", order.Customer, order.Item)
		if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			return err // The outbox will try this message again.
		}
		slog.Info("sent a receipt", "order", order.ID)
		return nil
	})
}
