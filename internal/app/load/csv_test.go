package load

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/internal/format/scalar"
)

func TestCSVAsSpreadsheetsSaveIt(t *testing.T) {
	const clean = "order_id,name,price,paid,day\n1,007,1234.50,true,2026-03-14\n2,Zoë,,false,\n"
	const want = `+I 1 {"order_id":1,"name":"007","price":1234.50,"paid":true,"day":"2026-03-14T00:00:00Z"}` + "\n" +
		`+I 2 {"order_id":2,"name":"Zoë","price":null,"paid":false,"day":null}`
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	cases := map[string]string{}
	for _, content := range []string{
		clean,
		"\ufeff" + with("\n", "\r\n"),
		with("\n", "\r"),
		strings.TrimSuffix(clean, "\n"),
		with(",", "\t"),
		with(",", "|"),
		with(",", ", "),
		with(",", ";", "1234.50", "1.234,50"),
		"sep=;\n" + with(",", ";"),
		with("order_id,name", ` Order ID ,"NAME"`),
		with("order_id", "\"Order\nID\""),
		with("true", "TRUE", "false", "FALSE"),
		with("1234.50", `"1,234.50"`),
		with("\n", "\n\n,,,,\n"),
		with("\n", ",,\n"),
		"," + with("\n1", "\n,1", "\n2", "\n,2"),
		"Orders of 5\" disks,,,,\nMarch, by order_id\n,,,,\n" + clean,
		with("\n2", "\n\ufefforder_id,name,price,paid,day\n2"),
		with("2026-03-14", "14.03.2026"),
		with("2026-03-14", "3/14/2026"),
		with("2026-03-14", "14-Mar-2026"),
		with("2026-03-14", `"March 14, 2026"`),
	} {
		cases[content] = want
	}
	newTable(t, "order_id:int", "name:text", "price:number", "paid:bool", "day:timestamp").expect(t, Options{Format: CSV}, cases)
}

func TestBadCSVNamesItsLineAndCause(t *testing.T) {
	const one = `+I 1 {"id":1,"name":"a"}` + "\n"
	newTable(t, "id:int", "name:text", "price:number", "day:timestamp", "tags:json").expect(t, Options{Format: CSV}, map[string]string{
		"":                                      "",
		"id,price\n1,\"1,234\"":                 `error: line 2: column "price" (number) cannot take "1,234": it could be 1234 or 1.234; say which with --decimal`,
		"id;price\n1;1.234":                     `error: line 2: column "price" (number) cannot take "1.234": it could be 1.234 or 1234`,
		"id,price\n1,1.234":                     `+I 1 {"id":1,"price":1.234}`,
		"id\tprice\n1\t2,5\n2\t1.234":           `+I 1 {"id":1,"price":2.5}` + "\nerror: line 3: column",
		"id\n1.000":                             `error: line 2: column "id" (int) cannot take "1.000": it could be 1.000 or 1000`,
		"id\n9.0072E+15":                        `error: line 2: column "id" (int) cannot take "9.0072E+15": a spreadsheet shortens`,
		"id,day\n1,03/04/2026":                  `error: line 2: column "day" (timestamp) cannot take "03/04/2026": it could be 3 April or 4 March; say which with --date-order`,
		"id,day\n1,46000":                       `error: line 2: column "day" (timestamp) cannot take "46000": it could count days`,
		"id,tags\n1,\"1,\"\"name\"\":2\"":       `error: line 2: column "tags" (json) cannot take`,
		"id,namr\n1,a":                          `error: line 1 (nothing from there on was written): the table has no column "namr"; the nearest is "name"`,
		"id,name,Name\n1,a,b":                   `error: line 1: the header has both "name" and "Name"`,
		"1,a\n2,b":                              `error: line 1: no header names the key id; the file starts with "1,a"`,
		"id,name\n1,a\n\n2":                     one + "error: line 4: the row has 1 cells, and the header has 2",
		"id,name\n1,a\n2,b,c":                   one + "error: line 3: the row has 3 cells",
		",id\n0,1":                              "error: line 2: cell 1 has a value, but its column has no name",
		"id,name\n,a":                           `error: line 2: the row has no value for "id"`,
		"id,name\n1,a\n2,caf\xe9":               one + "error: line 3: it is not UTF-8",
		"id,name\n1,a\n2,5\" disk":              one + "error: line 3: a cell has a quote",
		"id,name\n1,a\n2,\"b\n3,c\n":            one + "error: line 3: a cell starts with a quote that is not closed",
		"id,name\n2,\"x\ny\"\nz,":               `+I 2 {"id":2,"name":"x\ny"}` + "\nerror: line 4: column",
		"id\n\"" + strings.Repeat("1\n", 3<<20): "error: line 2: the row has over",
	})
}

func TestFlagsSettleAmbiguousCells(t *testing.T) {
	const content = "id,price,day\n1,\"1,234\",03/04/2026 12:00"
	table := newTable(t, "id:int", "price:number", "day:timestamp")
	table.expect(t, Options{Format: CSV, Mark: scalar.Point, Time: scalar.TimeForm{Order: scalar.MonthFirst}}, map[string]string{
		content: `+I 1 {"id":1,"price":1234,"day":"2026-03-04T12:00:00Z"}`,
	})
	table.expect(t, Options{Format: CSV, Mark: scalar.Comma, Time: scalar.TimeForm{Order: scalar.DayFirst, Zone: time.FixedZone("", 7200)}}, map[string]string{
		content:             `+I 1 {"id":1,"price":1.234,"day":"2026-04-03T10:00:00Z"}`,
		"id,price\n1,1.234": `+I 1 {"id":1,"price":1234}`,
	})
}

func TestCellsAreTextWithoutColumns(t *testing.T) {
	newTable(t).expect(t, Options{Format: CSV, Key: []string{"id"}}, map[string]string{
		"ID,n,note\n007,1.50,":           `+I 007 {"ID":"007","n":"1.50","note":null}`,
		"id\nid":                         `+I id {"id":"id"}`,
		"_key,_value,_partition\nk,7,eu": "+I eu/k 7",
		"id,n\n,1":                       `error: line 2: the row has no value for "id"`,
	})
	newTable(t).expect(t, Options{Format: CSV}, map[string]string{"id,n\n1,2": "error: line 1: the table has no columns, so name the fields of its key with --key"})
}

func TestAnyTextSurvivesCSV(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", " ", ",", ";", "\t", "|", `"`, "\n", `\`, "é", "\x00", "0", "'", "="}
	table := newTable(t, "id:int", "text:text")
	for _, separator := range separators {
		var file strings.Builder
		writer := csv.NewWriter(&file)
		writer.Comma = separator
		writer.UseCRLF = random.IntN(2) == 0
		testutil.Must(t, writer.Write([]string{"id", "text"}))
		texts := make([]string, 300)
		for i := range texts {
			for range 1 + random.IntN(6) {
				texts[i] += pieces[random.IntN(len(pieces))]
			}
			testutil.Must(t, writer.Write([]string{fmt.Sprint(i), texts[i]}))
		}
		writer.Flush()
		if got := table.load(t, file.String(), Options{Format: CSV}); len(table.rows) != len(texts) {
			t.Fatalf("got %d rows of %d, ending in %q", len(table.rows), len(texts), got[max(len(got)-200, 0):])
		}
		for i, r := range table.rows {
			var value struct{ Text string }
			testutil.Must(t, json.Unmarshal([]byte(strings.SplitN(r, " ", 3)[2]), &value))
			if value.Text != texts[i] {
				t.Errorf("got %q, want %q", value.Text, texts[i])
			}
		}
	}
}

func TestOnlySpacesOutsideQuotesPadAHeader(t *testing.T) {
	newTable(t).expect(t, Options{Format: CSV, Key: []string{"id"}}, map[string]string{
		"id,\"Last, First\"\n1,  a":     `+I 1 {"id":"1","Last, First":"  a"}`,
		"id, \"Last, First\"\n1, \"a\"": `+I 1 {"id":"1","Last, First":"a"}`,
	})
}

func TestATitleThatIsTheNameOfTheKeyIsNoHeader(t *testing.T) {
	const want = `+I FR {"country":"FR","people":68}`
	newTable(t, "country:text", "people:int").expect(t, Options{Format: CSV}, map[string]string{
		"Country\nCountry;People\nFR;68":           want,
		"Country,\r\n,\r\nCountry,People\r\nFR,68": want,
		"Country\nFR;68":                           `+I FR;68 {"country":"FR;68"}`,
	})
}

func TestATitleIsFoundInASlowPipe(t *testing.T) {
	input := iotest.OneByteReader(strings.NewReader("Country\r\n\r\nCountry;People\r\nFR;68"))
	all := readRecords(t, newTable(t, "country:text", "people:int"), Options{Format: CSV}, input)
	if want := `+I FR {"country":"FR","people":68}`; len(all) != 2 || strings.Join(all[1].stored, "") != want {
		t.Errorf("got %+v, want the header and %s", all, want)
	}
}

func TestALateDecimalCommaCastsDoubtOnEarlierPoints(t *testing.T) {
	newTable(t, "id:int", "n:number").expect(t, Options{Format: CSV}, map[string]string{
		"id\tn\n1\t1.234\n2\t1.234,50": `+I 1 {"id":1,"n":1.234}` + "\n" +
			`error: line 3: column "n" (number) cannot take "1.234,50": it has a decimal comma, but an earlier 1.234 was read as a fraction; say which with --decimal`,
		"id\tn\n1\t0.234\n2\t2,5": `+I 1 {"id":1,"n":0.234}` + "\n" + `+I 2 {"id":2,"n":2.5}`,
	})
}

func TestEmptyLinesAfterAnOpenQuoteAreReadQuickly(t *testing.T) {
	start := time.Now()
	newTable(t, "id:int").expect(t, Options{Format: CSV}, map[string]string{
		"\"Orders\n" + strings.Repeat("\n", 20000) + "x\n":    `error: line 1: no header names the key id`,
		"5\" disks\n" + strings.Repeat("\n", 20000) + "id\n1": `+I 1 {"id":1}`,
	})
	if took := time.Since(start); took > 15*time.Second {
		t.Errorf("it took %s, want a moment", took)
	}
}

func TestUnitsOfDaysLeaveFinerTimesAlone(t *testing.T) {
	table := newTable(t, "id:int", "day:timestamp", "at:timestamp")
	const want = `+I 1 {"id":1,"day":"2026-12-25T00:00:00Z","at":"2026-12-25T14:30:00Z"}`
	table.expect(t, Options{Format: CSV, Time: scalar.TimeForm{Unit: scalar.Days}}, map[string]string{"id,day,at\n1,20812,1798209000000000": want})
	table.expect(t, Options{Format: CSV, Time: scalar.TimeForm{Unit: scalar.Spreadsheet}}, map[string]string{"id,day,at\n1,46381,46381.6041666667": want})
}
