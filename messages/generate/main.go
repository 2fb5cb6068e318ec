// Command generate compiles ../allot.proto to Go, without protoc. It is a module of its own, so that users never
// download the compiler.
package main

import (
	"context"
	"log"
	"os"

	_ "github.com/asynkron/protoactor-go/actor" // registers actor.proto
	"github.com/bufbuild/protocompile"
	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/pluginpb"
)

const source = "allot.proto"

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	linked := protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		file, err := protoregistry.GlobalFiles.FindFileByPath(path)
		return protocompile.SearchResult{Desc: file}, err
	})
	compiler := protocompile.Compiler{
		Resolver: protocompile.WithStandardImports(protocompile.CompositeResolver{
			&protocompile.SourceResolver{ImportPaths: []string{".."}}, linked,
		}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), source)
	if err != nil {
		return err
	}

	request := &pluginpb.CodeGeneratorRequest{
		FileToGenerate: []string{source},
		// The linked descriptor still has Proto.Actor's old import path.
		Parameter: new("Mactor.proto=github.com/asynkron/protoactor-go/actor"),
	}
	imports := files[0].Imports()
	for i := range imports.Len() {
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(imports.Get(i)))
	}
	request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(files[0]))
	plugin, err := protogen.Options{}.New(request)
	if err != nil {
		return err
	}
	code, err := gengo.GenerateFile(plugin, plugin.FilesByPath[source]).Content()
	if err != nil {
		return err
	}
	return os.WriteFile("../allot.pb.go", code, 0o644)
}
