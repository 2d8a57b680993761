package rabbitmq

import (
	"testing"

	"github.com/edgepost/edgepost/internal/testkit/rabbittest"
)

func TestMain(m *testing.M) { rabbittest.Main(m) }
