package rabbitmq_test

func (f *fixture) wantReady(n int) {
	f.Helper()
	counts, err := f.tr.Count(f.ctx, f.queue)
	f.must(err)
	if counts.Total != n {
		f.Fatalf("counted %d messages, want %d", counts.Total, n)
	}
}

var countScenarios = map[string]func(*fixture){
	"a message that was on its way to a closed receiver is counted": func(f *fixture) {
		f.send("first", 0)
		for range 20 {
			f.send("next", 0)
			r := f.listen(1)
			// The ack makes room for the other message, which crosses the cancel.
			f.must(f.take(r, 1)[0].Lease.Ack(f.ctx))
			f.must(r.Close())
			f.wantReady(1)
		}
	},
	"a queue that is slow to answer is not taken for empty": func(f *fixture) {
		f.sendMany(f.queue, 3, 0)
		// The queue pauses until it has been asked twice.
		f.eval(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
			Queue = whereis(element(1, amqqueue:get_pid(Q))),
			ok = sys:suspend(Queue),
			spawn(fun Wait() ->
				{messages, Mailbox} = process_info(Queue, messages),
				case [Call || {'$gen_call', _, Call} <- Mailbox] of
					[_, _ | _] -> sys:resume(Queue);
					_ -> timer:sleep(5), Wait()
				end
			end)`, f.queue)
		f.wantReady(3)
	},
}
