package browser

import (
	"bufio"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/sagabus/sagabus/test/internal/rig"
)

func TestTheShopOnAPhone(t *testing.T) {
	r := rig.On(t, "sqlite")
	folder := t.TempDir()
	program := filepath.Join(folder, "shop.exe")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "./example")
	build.Dir = "../.."
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	open := func() (address string, stop func()) {
		cmd := exec.Command(program, "-serve", "-addr", "127.0.0.1:0")
		cmd.Dir, cmd.Env = folder, []string{"SAGABUS_URL=" + r.URL}
		stdout, err := cmd.StdoutPipe()
		r.Must(cmp.Or(err, cmd.Start()))
		stop = sync.OnceFunc(func() { r.Must(cmp.Or(cmd.Process.Signal(os.Interrupt), cmd.Wait())) })
		t.Cleanup(stop)
		line, err := bufio.NewReader(stdout).ReadString('\n')
		r.Must(err)
		return strings.TrimSpace(strings.TrimPrefix(line, "The shop is open at ")), stop
	}
	address, stop := open()
	phone := openTab(r)
	phone.do(chromedp.EmulateViewport(390, 600))
	phone.visit(address)
	phone.see("live")
	const orders = `document.querySelectorAll("#orders article").length`

	phone.eval(`(button => { button.click(); button.click() })(document.querySelector("#order button"))`)
	phone.see("shipped")
	r.Eventually("the order to come into view", func() bool {
		return phone.eval(`document.querySelector("#orders h3").getBoundingClientRect().bottom < innerHeight`) == "true"
	})
	phone.screenshot("shop")
	phone.eval(`document.querySelector("[value='a free lunch']").click()`)
	phone.click("Place the order")
	phone.see("Stuck here?")

	stop()
	address, _ = open()
	phone.visit(address)
	phone.see("shipped", "Stuck here?")
	rig.Equal(r, "orders after a double click, a failure and a restart", phone.eval(orders), "2")
	phone.screenshot("shop-restarted")
	failures := phone.eval(`document.querySelector("#orders a").href`)
	r.Eventually("the order's failure", func() bool {
		phone.visit(failures)
		return strings.Contains(phone.eval("document.body.innerText"), "give it a positive price")
	})
}
