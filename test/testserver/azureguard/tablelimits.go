package azureguard

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
)

var (
	tableName     = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]{2,62}$`)
	propertyName  = regexp.MustCompile(`^[\pL_][\pL\pN_]{0,254}$`)
	keysInPath    = regexp.MustCompile(`(?s)\(PartitionKey='((?:[^']|'')*)', ?RowKey='((?:[^']|'')*)'\)$`)
	operationLine = regexp.MustCompile(`^[A-Z]+ (\S+) HTTP/1\.1\r?\n$`)
	filterString  = regexp.MustCompile(`'[^']*'`)
	comparison    = regexp.MustCompile(`\b(eq|ne|gt|ge|lt|le)\b`)
)

// operation is a request on one entity, alone or in a transaction.
type operation struct {
	path string
	body []byte
}

func (o operation) table() string {
	name, _, _ := strings.Cut(o.path, "(")
	return name[strings.LastIndex(name, "/")+1:]
}

func checkTable(r Request) error {
	if (r.Resource != "" || r.Kind == Create) && (!tableName.MatchString(r.Resource) || strings.EqualFold(r.Resource, "tables")) {
		return errors.New("the table name is reserved, or not 3 to 63 letters and digits that start with a letter")
	}
	switch r.Kind {
	case TableGet, TableWrite:
		_, _, err := operation{r.Path, r.Body}.check()
		return err
	case Transaction:
		return checkTransaction(r.Body)
	case TableQuery, EmptyPage:
		if n := len(comparison.FindAllString(filterString.ReplaceAllString(r.query("$filter"), ""), -1)); n > 15 {
			return fmt.Errorf("a filter with %d comparisons", n)
		}
		return r.checkRange("$top", 1, 1000)
	}
	return nil
}

func checkTransaction(body []byte) error {
	ops, err := readTransaction(body)
	switch {
	case err != nil:
		return err
	case len(body) > 4<<20:
		return fmt.Errorf("a transaction of %d bytes", len(body))
	case len(ops) == 0 || len(ops) > 100:
		return fmt.Errorf("a transaction of %d operations", len(ops))
	}
	partitions, rows := map[[2]string]bool{}, map[string]bool{}
	for _, op := range ops {
		partition, row, err := op.check()
		if err != nil {
			return err
		}
		if partitions[[2]string{op.table(), partition}] = true; len(partitions) > 1 {
			return errors.New("a transaction across partitions")
		}
		if rows[row] {
			return fmt.Errorf("a transaction with row %q twice", row)
		}
		rows[row] = true
	}
	return nil
}

func readTransaction(body []byte) ([]operation, error) {
	var ops []operation
	for line := range strings.Lines(string(body)) {
		if strings.HasPrefix(line, "{") && len(ops) > 0 {
			ops[len(ops)-1].body = []byte(line)
		} else if match := operationLine.FindStringSubmatch(line); match != nil {
			target, err := url.Parse(match[1])
			if err != nil {
				return nil, errors.New("an operation with a faulty URL")
			}
			ops = append(ops, operation{path: target.Path})
		}
	}
	return ops, nil
}

func (o operation) check() (partition, row string, err error) {
	var properties map[string]any
	if len(o.body) > 0 {
		if err := json.Unmarshal(o.body, &properties); err != nil {
			return "", "", err
		}
	}
	partition, _ = properties["PartitionKey"].(string)
	row, _ = properties["RowKey"].(string)
	if match := keysInPath.FindStringSubmatch(o.path); match != nil {
		partition, row = strings.ReplaceAll(match[1], "''", "'"), strings.ReplaceAll(match[2], "''", "'")
	} else if strings.Contains(o.path, "(PartitionKey") {
		return "", "", errors.New("a key with a quote that is not doubled")
	}
	for _, key := range []string{partition, row} {
		if utf16Bytes(key) > 1024 || strings.ContainsAny(key, `/\#?`) || strings.ContainsFunc(key, unicode.IsControl) {
			return "", "", fmt.Errorf("the key %.60q is too long or has a forbidden character", key)
		}
	}
	return partition, row, checkProperties(properties, utf16Bytes(partition+row))
}

// checkProperties sizes an entity as Azure bills it.
func checkProperties(properties map[string]any, keyBytes int) error {
	count, total := 0, 4+keyBytes
	for name, value := range properties {
		if name == "PartitionKey" || name == "RowKey" || name == "Timestamp" ||
			strings.HasSuffix(name, "@odata.type") || strings.HasPrefix(name, "odata.") {
			continue
		}
		if !propertyName.MatchString(name) {
			return fmt.Errorf("the property name %.60q", name)
		}
		size := 8
		if text, ok := value.(string); ok && properties[name+"@odata.type"] == "Edm.Binary" {
			binary, err := base64.StdEncoding.DecodeString(text)
			if err != nil {
				return fmt.Errorf("property %s: %w", name, err)
			}
			size = len(binary)
		} else if ok {
			size = utf16Bytes(text)
		}
		if size > 64<<10 {
			return fmt.Errorf("a property of %d bytes", size)
		}
		count, total = count+1, total+12+utf16Bytes(name)+size
	}
	switch {
	case count > 252:
		return fmt.Errorf("an entity with %d properties", count)
	case total > 1<<20:
		return fmt.Errorf("an entity of %d bytes", total)
	}
	return nil
}

func utf16Bytes(s string) int { return 2 * len(utf16.Encode([]rune(s))) }
