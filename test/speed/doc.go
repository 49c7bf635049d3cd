// Package speed holds the benchmarks of Sagabus by itself; test/peers compares
// it with others. From this folder, after eval "$(../run --env)":
//
//	go test -bench 'Send|Consume|Orders|IdleOrder'
//	go test -bench Orders/sqlite -cpuprofile cpu.out
//	go test -bench 'Backlog|LargeMessages'
//	go test -bench Azure
//	go test -bench 'Session|Saga|Stored|QueueCosts|Publishing|LargeBody' -benchtime 1x
//	go test -bench 'Join|EncryptedOrders' -benchtime 1x -timeout 1h
//	go test -bench Limits
//	go test -bench Growth -timeout 1h
//	go test -bench Check -timeout 1h
//	go test -bench Soak -soak 10m -timeout 1h
//	go test -run IdleRequests -idle 24h
//
// The flag -scale multiplies every count. SQLite files and the servers' data go
// to the temporary folder, so that must be on the disk that is to be measured.
package speed
