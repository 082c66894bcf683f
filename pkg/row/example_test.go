package row_test

import (
	"fmt"
	"log"

	"github.com/tamp/tamp/pkg/row"
)

// Applying a changelog in order gives a copy of the table.
func ExampleKind_Retracts() {
	changelog := []row.Row{
		{Kind: row.Insert, Key: []byte("tea"), Value: []byte("3")},
		{Kind: row.Insert, Key: []byte("milk"), Value: []byte("2")},
		{Kind: row.UpdateBefore, Key: []byte("tea"), Value: []byte("3")},
		{Kind: row.UpdateAfter, Key: []byte("tea"), Value: []byte("4")},
		{Kind: row.Delete, Key: []byte("milk")},
	}
	prices := map[string]string{}
	for _, change := range changelog {
		if change.Kind.Retracts() {
			delete(prices, string(change.Key))
		} else {
			prices[string(change.Key)] = string(change.Value)
		}
	}
	fmt.Println(prices)
	// Output: map[tea:4]
}

func ExampleKind_UnmarshalText() {
	var kind row.Kind
	if err := kind.UnmarshalText([]byte("-d")); err != nil {
		log.Fatal(err)
	}
	fmt.Println(kind)
	fmt.Println(kind.UnmarshalText([]byte("put")))
	// Output:
	// -D
	// unknown kind "put"; use +I, -U, +U or -D
}
