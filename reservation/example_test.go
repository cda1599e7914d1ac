package reservation_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/crikit/crikit/reservation"
)

func Example() {
	ctx := context.Background()
	names, err := reservation.New(func(_ context.Context, old reservation.Holder) error {
		fmt.Println("remove the record of", old.ID)
		return nil
	}, reservation.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer names.Close()

	if _, err := names.Reserve(ctx, "web", "c1"); err != nil {
		log.Fatal(err)
	}
	_ = names.Observe("c1", reservation.Running)

	var conflict *reservation.ConflictError
	if _, err := names.Reserve(ctx, "web", "c2"); errors.As(err, &conflict) {
		fmt.Println("refused:", conflict.Holder.ID, "is", conflict.Holder.State)
	}

	_ = names.Observe("c1", reservation.Exited)
	displaced, err := names.Reserve(ctx, "web", "c2")
	fmt.Println("displaced:", displaced[0].ID, err)

	_ = names.Release("c1") // late, and harmless
	holder, _ := names.Holder("web")
	fmt.Println("holder:", holder.ID)
	// Output:
	// refused: c1 is running
	// remove the record of c1
	// displaced: c1 <nil>
	// holder: c2
}

func ExampleRegistry_Create() {
	names, err := reservation.New(nil, reservation.Options{Policy: reservation.HoldUntilRemoved})
	if err != nil {
		log.Fatal(err)
	}
	defer names.Close()

	first, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	create := func(ctx context.Context, id string) (reservation.Result, error) {
		return names.Create(ctx, reservation.Creation{
			Name: "web", ID: id, Key: "sandbox-1 nginx",
			Run: func(ctx context.Context) error {
				fmt.Println("create", id)
				giveUp() // the caller times out, and the creation goes on
				return ctx.Err()
			},
			Commit: func() { fmt.Println("list", id) },
			Undo:   func(context.Context) error { fmt.Println("remove", id); return nil },
		})
	}
	_, err = create(first, "c1")
	fmt.Println(err)
	result, err := create(context.Background(), "c2")
	fmt.Println("the retry gets", result.ID, err)
	// Output:
	// create c1
	// creation of "web" outlasted its caller, and is kept for a retry: context canceled
	// list c1
	// the retry gets c1 <nil>
}

func ExampleRegistry_Reconcile() {
	ctx := context.Background()
	names, err := reservation.New(reservation.NoRecords, reservation.Options{
		OnEvent: func(_ context.Context, e reservation.Event) { fmt.Println(e) },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer names.Close()

	c1 := reservation.Holder{Name: "web", ID: "c1", State: reservation.Running}
	c2 := reservation.Holder{Name: "web", ID: "c2", State: reservation.Exited}
	if err := names.Restore(ctx, c1, c2); err != nil {
		log.Fatal(err)
	}
	if err := names.Reconcile(ctx, func(context.Context) ([]reservation.Holder, error) {
		return []reservation.Holder{c1}, nil
	}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// clash: name "web", holder "c1" (running), rival "c2" (exited)
	// gone: name "web", holder "c2" (exited)
}
