package sendonly_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/sendonly"
)

func ExampleHandler() {
	b, closeBackend := demo.Backend()
	defer closeBackend()
	mux, token := http.NewServeMux(), "from-your-secret-store"

	gateway := sendonly.Handler(sendonly.New(b),
		sendonly.WithServices("shipping"), sendonly.WithTopics("sales"), sendonly.WithToken(token))
	mux.Handle("/bus/", http.StripPrefix("/bus", gateway))

	event := `{"specversion": "1.0", "id": "ship-42", "source": "web-shop", "type": "shipping.ShipOrder", "data": {"OrderID": "42"}}`
	request, response := httptest.NewRequest(http.MethodPost, "/bus/services/shipping", strings.NewReader(event)), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/cloudevents+json")
	request.Header.Set("Authorization", "Bearer "+token)
	mux.ServeHTTP(response, request)
	fmt.Println(response.Code)
	// Output: 202
}
