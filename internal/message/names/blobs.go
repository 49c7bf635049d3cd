package names

import (
	"fmt"
	"strings"
)

// Container folds a blob container's name and checks it against Azure's rules,
// leaving room for the prefix.
func Container(prefix, name string) (string, error) {
	folded, longest := Fold(name), maxQueue-len(Queue(prefix, ""))
	if len(folded) < minQueue || len(folded) > longest || !isHyphenated(folded) {
		return "", fmt.Errorf("%.80q is not a container name: use %d to %d letters, digits and single inner hyphens", name, minQueue, longest)
	}
	return folded, nil
}

// Blob refuses a name that a store or a URL would read as another.
func Blob(name string) error {
	if err := Text("the blob name", name); err != nil {
		return err
	}
	for segment := range strings.SplitSeq(name, "/") {
		if segment == "" || strings.HasSuffix(segment, ".") || strings.Contains(segment, `\`) {
			return fmt.Errorf("%.120q is not a blob name: use no backslash, and between slashes nothing that is empty or ends in a dot", name)
		}
	}
	return nil
}
